// What cuSOLVER, cuBLAS and cuFFT leave to their caller, or get wrong.
//
// scripts/make-helper-ptx compiles this and jacobi.cu into ptx.zip, once for each element type T, so that the runtime
// needs no compiler. Matrices are dense and row-major. Every parameter is 64 bits wide.

typedef long long Index;
typedef REAL Real;

// Of the matrices that `substitute` and Jacobi's methods take.
const int LARGEST_ORDER = 64;

#if COMPLEX
struct T {
    Real re, im;
    T() = default;
    T(Real re, Real im = 0) : re(re), im(im) {}
};
static T operator+(T a, T b) { return {a.re + b.re, a.im + b.im}; }
static T operator-(T a, T b) { return {a.re - b.re, a.im - b.im}; }
static T operator*(T a, T b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
static T operator*(T a, Real b) { return {a.re * b, a.im * b}; }
static T operator/(T a, Real b) { return {a.re / b, a.im / b}; }
static Real re(T a) { return a.re; }
static Real im(T a) { return a.im; }
static T conj(T a) { return {a.re, -a.im}; }
static T not_a_number() { return {Real(nanf("")), Real(nanf(""))}; }
static Real norm1(T a) { return fabs(a.re) + fabs(a.im); }
static Real squared(T a) { return a.re * a.re + a.im * a.im; }
static T operator/(T a, T b) {
    Real size = fmax(fabs(b.re), fabs(b.im));
    return a / size * conj(b / size) / squared(b / size);
}
#else
typedef Real T;
static Real re(T a) { return a; }
static Real im(T) { return 0; }
static T conj(T a) { return a; }
static T not_a_number() { return nanf(""); }
static Real norm1(T a) { return fabs(a); }
static Real squared(T a) { return a * a; }
#endif

#define KERNEL extern "C" __global__ void

// Kernels with a thread for each of `count` items begin with this.
#define FOR_THREAD(index)                                        \
    Index index = Index(blockIdx.x) * blockDim.x + threadIdx.x;  \
    if (index >= count) return

// In kernels with a block for each matrix, the block's threads share a range.
#define FOR_BLOCK(index, start, end) \
    _Pragma("unroll 1") for (int index = (start) + threadIdx.x; index < (end); index += blockDim.x)

// ---- Moving matrices about

enum Clear : Index { NOTHING, ABOVE_DIAGONAL, BELOW_DIAGONAL };

static T conj_if(bool condition, T a) { return condition ? conj(a) : a; }

// Strides count elements. A matrix whose status is not 0 reads as NaNs. There need not be statuses.
struct View {
    const T *from;
    Index batch_stride, row_stride, column_stride, conjugate;
    const int *statuses;
    Clear clear;

    T at(Index batch, Index row, Index column) const {
        if ((clear == ABOVE_DIAGONAL && column > row) || (clear == BELOW_DIAGONAL && column < row)) return 0;
        if (statuses && statuses[batch]) return not_a_number();
        return conj_if(conjugate, from[batch * batch_stride + row * row_stride + column * column_stride]);
    }
};

KERNEL gather(Index count, Index rows, Index columns, T *to, const T *from, Index batch_stride, Index row_stride,
              Index column_stride, Index conjugate, const int *statuses, Clear clear) {
    FOR_THREAD(index);
    View view = {from, batch_stride, row_stride, column_stride, conjugate, statuses, clear};
    to[index] = view.at(index / columns / rows, index / columns % rows, index % columns);
}

// `gather` for a view whose columns are contiguous. A block of 256 threads moves each 32 x 32 tile.
KERNEL transpose(Index, Index rows, Index columns, T *to, const T *from, Index batch_stride, Index row_stride,
                 Index column_stride, Index conjugate, const int *statuses, Clear clear) {
    View view = {from, batch_stride, row_stride, column_stride, conjugate, statuses, clear};
    __shared__ T tile[32][33];
    unsigned across = (columns + 31) / 32, down = (rows + 31) / 32, lane = threadIdx.x % 32;
    Index batch = blockIdx.x / across / down, top = blockIdx.x / across % down * 32, left = blockIdx.x % across * 32;
    for (int i = threadIdx.x / 32; i < 32; i += 8)
        if (top + lane < rows && left + i < columns) tile[lane][i] = view.at(batch, top + lane, left + i);
    __syncthreads();
    for (int i = threadIdx.x / 32; i < 32; i += 8)
        if (top + i < rows && left + lane < columns)
            to[(batch * rows + top + i) * columns + left + lane] = tile[i][lane];
}

// The address of each matrix, which batched routines take.
KERNEL pointers(Index count, char **to, char *first, Index bytes) {
    FOR_THREAD(index);
    to[index] = first + index * bytes;
}

// ---- Fourier transforms

KERNEL divide(Index count, T *values, Index divisor) {
    FOR_THREAD(index);
    values[index] = values[index] / Real(divisor);
}

// For spectra of [batch][planes][rows][width], writes the Hermitian part of the first column, and of the last if
// `columns` is 2: the mean of each element and the conjugate of its mirror image.
KERNEL hermitian(Index count, T *to, const T *from, Index planes, Index rows, Index width, Index columns) {
    FOR_THREAD(index);
    Index column = index % columns * (width - 1), line = index / columns, plane = line / rows % planes;
    Index mirror = (line / rows - plane + (planes - plane) % planes) * rows + (rows - line % rows) % rows;
    T own = from[line * width + column], other = from[mirror * width + column];
    to[line * width + column] = mirror == line ? T(re(own)) : own * Real(0.5) + conj(other) * Real(0.5);
}

// ---- Around the eigensolver and the SVD

// Raises each matrix's unit, which starts as 0, to the power of two at or below each of its `size` elements.
// A NaN raises it to infinity. A unit is the bits of a double.
KERNEL measure(Index count, Index size, const T *values, Index *units) {
    FOR_THREAD(index);
    const Index exponent = 0x7ffLL << 52;
    T value = values[index];
    Index power = max(__double_as_longlong(re(value)) & exponent, __double_as_longlong(im(value)) & exponent);
    if (power > *(volatile Index *)&units[index / size]) atomicMax(&units[index / size], power);
}

// Divides each matrix by its unit, or zeroes it if that is infinite.
KERNEL normalise(Index count, Index size, T *values, const double *units) {
    FOR_THREAD(index);
    Real unit = units[index / size];
    if (unit != 0) values[index] = isinf(unit) ? T(0) : values[index] / unit;
}

// Multiplies each matrix's eigenvalues or singular values by its unit. An infinite one marks the matrix as failed.
KERNEL restore(Index count, Index size, Real *values, const double *units, int *statuses) {
    FOR_THREAD(index);
    Real unit = units[index / size];
    if (isinf(unit)) statuses[index / size] = 1;
    values[index] = isinf(unit) || statuses[index / size] ? nanf("") : unit != 0 ? values[index] * unit : values[index];
}

// Changes each element by up to two units in its last place, by a hash of its index.
KERNEL dither(Index count, T *values) {
    FOR_THREAD(index);
    unsigned hash = unsigned(index + 1) * 0x9e3779b1u;
    hash = (hash ^ hash >> 15) * 0x85ebca6bu;
    Real epsilon = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;
    values[index] = values[index] * (1 + epsilon * (int((hash >> 16) % 5) - 2));
}

// Marks a matrix as failed unless each of its rows has length 1.
KERNEL check_lengths(Index count, Index order, const T *vectors, int *statuses) {
    FOR_THREAD(index);
    Real sum = 0, epsilon = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;
    for (Index i = 0; i < order; i++) sum += squared(vectors[index * order + i]);
    if (!(fabs(sum - 1) <= 8 * (order + 4) * epsilon)) statuses[index / order] = 1;
}

// ---- Factorisations, with a block for each matrix and a thread for each column

// Copies the block's matrix to where it is worked on: to shared memory if the launch has any, or else to the result.
static T *load(T *result, const T *a, int size, Index in_shared) {
    extern __shared__ T shared[];
    T *work = in_shared ? shared : result + Index(blockIdx.x) * size;
    FOR_BLOCK(i, 0, size) work[i] = a[Index(blockIdx.x) * size + i];
    __syncthreads();
    return work;
}

static void store(T *result, const T *work, int size) {
    FOR_BLOCK(i, 0, size) result[Index(blockIdx.x) * size + i] = work[i];
}

KERNEL cholesky(Index in_shared, Index order, T *factors, const T *a, Index lower) {
    int n = order, down = lower ? n : 1, across = lower ? 1 : n;
    T *w = load(factors, a, n * n, in_shared);
    bool failed = false;
    for (int j = 0; j < n; j++) {
        Real pivot = sqrt(re(w[j * n + j]));
        failed |= !(pivot > 0);
        __syncthreads();
        FOR_BLOCK(i, j, n) w[i * down + j * across] = i == j ? T(pivot) : w[i * down + j * across] / pivot;
        __syncthreads();
        FOR_BLOCK(k, j + 1, n) {
            T factor = conj(w[k * down + j * across]);
            for (int i = n - 1; i >= k; i--)
                w[i * down + k * across] = w[i * down + k * across] - w[i * down + j * across] * factor;
        }
        __syncthreads();
    }
    FOR_BLOCK(i, 0, n * n) {
        bool is_cleared = lower ? i % n > i / n : i % n < i / n;
        factors[Index(blockIdx.x) * n * n + i] = is_cleared ? T(0) : failed ? not_a_number() : w[i];
    }
}

// Pivots count from 1. With `statuses`, it redoes only the matrices whose status is not 0.
KERNEL lu(Index in_shared, Index rows, Index columns, T *factors, const T *a, int *pivots, const int *statuses) {
    if (statuses && !statuses[blockIdx.x]) return;
    int m = rows, n = columns, steps = min(m, n);
    T *w = load(factors, a, m * n, in_shared);
    for (int j = 0; j < steps; j++) {
        int row = j;
        Real largest = 0;
        for (int i = j; i < m; i++)
            if (norm1(w[i * n + j]) > largest) row = i, largest = norm1(w[i * n + j]);
        T pivot = w[row * n + j];
        if (threadIdx.x == 0) pivots[Index(blockIdx.x) * steps + j] = row + 1;
        __syncthreads();
        FOR_BLOCK(k, 0, n) {
            T moved = w[j * n + k];
            w[j * n + k] = w[row * n + k];
            w[row * n + k] = moved;
        }
        __syncthreads();
        if (norm1(pivot) != 0) FOR_BLOCK(i, j + 1, m) w[i * n + j] = w[i * n + j] / pivot;
        __syncthreads();
        FOR_BLOCK(k, j + 1, n) {
            T factor = w[j * n + k];
            for (int i = j + 1; i < m; i++) w[i * n + k] = w[i * n + k] - w[i * n + j] * factor;
        }
        __syncthreads();
    }
    store(factors, w, m * n);
}

// Renumbers the pivots from 0, and follows each row back through their exchanges. There need not be a permutation.
KERNEL pivot(Index count, Index rows, Index steps, const int *from, int *pivots, int *permutation) {
    FOR_THREAD(index);
    int row = index % rows;
    from += index / rows * steps;
    // Whatever a library made of NaNs, the row stays inside the matrix.
    auto other = [&](int step) { return unsigned(from[step] - 1) < rows ? from[step] - 1 : step; };
    if (row < steps) pivots[index / rows * steps + row] = other(row);
    if (!permutation) return;
    for (int step = steps - 1; step >= 0; step--) row = row == step ? other(step) : row == other(step) ? step : row;
    permutation[index] = row;
}

// x -= scale v (v^H x), where v starts with a 1 that is not stored.
static void reflect_line(T *x, int x_stride, const T *v, int v_stride, int length, T scale, bool conjugate) {
    T sum = x[0];
    for (int i = 1; i < length; i++) sum = sum + conj_if(!conjugate, v[Index(i) * v_stride]) * x[Index(i) * x_stride];
    sum = sum * scale;
    x[0] = x[0] - sum;
    for (int i = 1; i < length; i++)
        x[Index(i) * x_stride] = x[Index(i) * x_stride] - sum * conj_if(conjugate, v[Index(i) * v_stride]);
}

// LAPACK's geqrf. Each column is scaled before its norm is taken, so that no square overflows or underflows.
KERNEL qr(Index in_shared, Index rows, Index columns, T *reflectors, const T *a, T *scales) {
    int m = rows, n = columns, steps = min(m, n);
    T *w = load(reflectors, a, m * n, in_shared);
    for (int j = 0; j < steps; j++) {
        T head = w[j * n + j], scale = 0;
        Real unit = 0;
        for (int i = j + 1; i < m; i++) unit = fmax(unit, norm1(w[i * n + j]));
        bool is_needed = unit != 0 || im(head) != 0;
        unit = fmax(fmax(unit, norm1(head)), sizeof(Real) == 4 ? Real(0x1p-100) : Real(0x1p-1000));
        Real squares = 0, inverse = 1 / unit;
        for (int i = j; i < m; i++) squares += squared(w[i * n + j] * inverse);
        Real length = -copysign(sqrt(squares), re(head));
        __syncthreads();
        if (is_needed || isnan(length)) {
            T divisor = head * inverse - T(length);
            scale = (T(0) - divisor) / length;
            FOR_BLOCK(i, j, m) w[i * n + j] = i == j ? T(length * unit) : w[i * n + j] * inverse / divisor;
            __syncthreads();
            FOR_BLOCK(k, j + 1, n) reflect_line(&w[j * n + k], n, &w[j * n + j], n, m - j, conj(scale), false);
            __syncthreads();
        }
        if (threadIdx.x == 0) scales[Index(blockIdx.x) * steps + j] = scale;
    }
    store(reflectors, w, m * n);
}

// ---- Products and solves, with a thread for each column of a matrix, or from the right for each row

// Multiplies by Q or its adjoint. With `identity`, the matrices first become the identity, and so Q itself.
KERNEL reflect(Index count, Index lines, Index length, T *matrices, const T *reflectors, Index width, const T *scales,
               Index steps, Index left_side, Index adjoint, Index identity) {
    FOR_THREAD(index);
    Index batch = index / lines, line = index % lines, stride = left_side ? lines : 1;
    T *x = matrices + batch * lines * length + (left_side ? line : line * length);
    for (Index i = 0; identity && i < length; i++) x[i * stride] = Real(i == line);
    for (Index step = 0; step < steps; step++) {
        Index j = left_side == adjoint ? step : steps - 1 - step;
        const T *v = reflectors + (batch * length + j) * width + j;
        T scale = conj_if(adjoint, scales[batch * steps + j]);
        reflect_line(x + j * stride, stride, v, width, length - j, scale, !left_side);
    }
}

// Solves with the lower or upper triangle of `a`, or of its transpose.
KERNEL substitute(Index count, Index lines, Index order, T *xs, const T *__restrict__ a, const T *__restrict__ b,
                  Index left_side, Index lower, Index transposed, Index conjugate, Index unit_diagonal) {
    FOR_THREAD(index);
    int n = order, stride = left_side ? lines : 1, down = transposed ? 1 : n, across = transposed ? n : 1;
    Index start = index / lines * lines * n + index % lines * (left_side ? 1 : n);
    a += index / lines * n * n;
    T x[LARGEST_ORDER];
    for (int step = 0; step < n; step++) {
        int i = lower ? step : n - 1 - step;
        T rest = b[start + Index(i) * stride];
        for (int k = lower ? 0 : i + 1; k < (lower ? i : n); k++)
            rest = rest - conj_if(conjugate, a[i * down + k * across]) * x[k];
        xs[start + Index(i) * stride] = x[i] = unit_diagonal ? rest : rest / conj_if(conjugate, a[i * n + i]);
    }
}
