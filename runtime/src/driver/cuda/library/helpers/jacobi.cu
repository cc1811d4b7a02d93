// Jacobi's methods for matrices that fit shared memory, with a block for each. It follows helpers.cu.
//
// A sweep has a round for each column. In a round all columns form pairs, and a group of threads rotates each pair.
// The matrices are normalised, so that no square overflows.

const int GROUP = 8, MAX_SWEEPS = 40;
const Real EPSILON = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;

#define FOR_GROUP(index, end) for (int index = threadIdx.x % GROUP; index < (end); index += GROUP)

static Real group_sum(Real value) {
    for (int distance = 1; distance < GROUP; distance *= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

// The columns that this thread's group has in a round of a round-robin tournament.
struct Pair {
    int first, second;
    bool exists;

    Pair(int n, int round) {
        int rounds = (n - 1) | 1, number = threadIdx.x / GROUP;
        first = number == 0 ? rounds : (round + number) % rounds;
        second = (round + rounds - number) % rounds;
        exists = 2 * number < rounds && first < n;
    }
};

// The rotation that makes a Hermitian 2 x 2 matrix diagonal.
struct Rotation {
    T phase;
    Real sine, tangent_of_half, shift;

    Rotation(Real first, Real second, T coupling) {
        Real size = COMPLEX ? hypot(re(coupling), im(coupling)) : re(coupling), gap = (second - first) / 2;
        Real tangent = size / (gap + copysign(hypot(size, gap), gap)), secant = sqrt(1 + tangent * tangent);
        phase = COMPLEX ? coupling / size : T(1);
        sine = tangent / secant, tangent_of_half = tangent / (1 + secant), shift = tangent * size;
    }

    // In Rutishauser's form, in which a small angle leaves the lengths as they are.
    void apply(T &x, T &y, bool conjugate) const {
        T turn = conj_if(conjugate, phase), old = x;
        x = x - (y * conj(turn) + x * tangent_of_half) * sine;
        y = y + (old * turn - y * tangent_of_half) * sine;
    }
};

// Calls `rotate` on each round's pair, until a whole sweep has given false in all threads.
template <typename Rotate> static void sweep(int n, Rotate rotate) {
    bool changed = true;
    for (int sweeps = 0; changed && sweeps < MAX_SWEEPS; sweeps++) {
        changed = false;
        for (int round = 0; round < ((n - 1) | 1); round++) changed |= __syncthreads_or(rotate(Pair(n, round)));
    }
}

// For each place, the number of the key that belongs there in rising order.
static const int *argsort(int n, const Real *keys) {
    __shared__ int order[LARGEST_ORDER];
    __syncthreads();
    FOR_BLOCK(j, 0, n) {
        int place = 0;
        for (int k = 0; k < n; k++) place += keys[k] < keys[j] || (keys[k] == keys[j] && k < j);
        order[place] = j;
    }
    __syncthreads();
    return order;
}

// Two-sided, on the lower or upper triangle of a column-major `a`. There need not be vectors. In shared memory, each
// column has that of the vectors below it.
KERNEL jacobi_eigh(Index spacing, Index order, const T *a, Index lower, Real *values, T *vectors) {
    extern __shared__ T shared[];
    __shared__ Real diagonal[LARGEST_ORDER];
    int n = order, height = vectors ? 2 * n : n, pitch = spacing;
    a += Index(blockIdx.x) * n * n;
    FOR_BLOCK(at, 0, n * n) {
        int i = at % n, j = at / n;
        shared[j * pitch + i] = i == j ? T(re(a[at])) : (i > j) == bool(lower) ? a[at] : conj(a[i * n + j]);
        if (vectors) shared[j * pitch + n + i] = Real(i == j);
    }
    __syncthreads();
    sweep(n, [&](Pair pair) {
        int p = pair.exists ? pair.first : 0, q = pair.exists ? pair.second : 0;
        T *x = &shared[p * pitch], *y = &shared[q * pitch], coupling = y[p];
        Real first = re(x[p]), second = re(y[q]);
        bool rotates = pair.exists && norm1(coupling) > EPSILON * fmax(sqrt(fabs(first * second)) / 2, Real(1) / 64);
        Rotation rotation(first, second, rotates ? coupling : T(1));
        __syncthreads();
        if (rotates) FOR_GROUP(i, height) rotation.apply(x[i], y[i], false);
        __syncthreads();
        if (rotates) FOR_GROUP(j, n) {
            T &upper = shared[j * pitch + p], &below = shared[j * pitch + q];
            rotation.apply(upper, below, true);
            if (j == p) upper = first - rotation.shift, below = 0;
            if (j == q) upper = 0, below = second + rotation.shift;
        }
        return rotates;
    });
    FOR_BLOCK(j, 0, n) diagonal[j] = re(shared[j * pitch + j]);
    const int *sorted = argsort(n, diagonal);
    FOR_BLOCK(j, 0, n) values[Index(blockIdx.x) * n + j] = diagonal[sorted[j]];
    if (vectors) FOR_BLOCK(at, 0, n * n) vectors[Index(blockIdx.x) * n * n + at] = shared[sorted[at % n] * pitch + n + at / n];
}

// One-sided, on a tall column-major `a`. There need not be `left` and `right`, which is the adjoint of V. The columns of
// `left` that belong to tiny values need not be orthogonal, and may be zero.
KERNEL jacobi_svd(Index spacing, Index rows, Index columns, const T *a, Real *values, T *left, T *right) {
    extern __shared__ T shared[];
    __shared__ Real negated[LARGEST_ORDER];
    int m = rows, n = columns, height = left ? m + n : m, pitch = spacing;
    const Real tiny = EPSILON * EPSILON * EPSILON * EPSILON;
    FOR_BLOCK(at, 0, m * n) shared[at / m * pitch + at % m] = a[Index(blockIdx.x) * m * n + at];
    if (left) FOR_BLOCK(at, 0, n * n) shared[at / n * pitch + m + at % n] = Real(at / n == at % n);
    __syncthreads();
    sweep(n, [&](Pair pair) {
        T *x = &shared[pair.first * pitch], *y = &shared[pair.second * pitch], coupling = 0;
        Real first = 0, second = 0;
        if (pair.exists) FOR_GROUP(i, m) first += squared(x[i]), second += squared(y[i]), coupling = coupling + conj(x[i]) * y[i];
        first = group_sum(first), second = group_sum(second);
#if COMPLEX
        coupling = {group_sum(coupling.re), group_sum(coupling.im)};
#else
        coupling = group_sum(coupling);
#endif
        bool rotates = fmin(first, second) > tiny && norm1(coupling) > EPSILON * sqrt(m * first) * sqrt(second);
        if (rotates) {
            Rotation rotation(first, second, coupling);
            FOR_GROUP(i, height) rotation.apply(x[i], y[i], false);
        }
        return rotates;
    });
    FOR_BLOCK(j, 0, n) {
        Real sum = 0;
        for (int i = 0; i < m; i++) sum += squared(shared[j * pitch + i]);
        negated[j] = -sqrt(sum);
    }
    const int *sorted = argsort(n, negated);
    FOR_BLOCK(j, 0, n) values[Index(blockIdx.x) * n + j] = -negated[sorted[j]];
    if (!left) return;
    FOR_BLOCK(at, 0, m * n) {
        int j = sorted[at % n];
        left[Index(blockIdx.x) * m * n + at] = negated[j] == 0 ? T(0) : shared[j * pitch + at / n] / -negated[j];
    }
    FOR_BLOCK(at, 0, n * n) right[Index(blockIdx.x) * n * n + at] = conj(shared[sorted[at / n] * pitch + m + at % n]);
}

// Negates each row of a square `right` for which the diagonal of a tall `r` is negative.
KERNEL match_signs(Index count, Index rows, Index n, T *right, const T *r) {
    FOR_THREAD(index);
    if (re(r[index / (n * n) * rows * n + index / n % n * (n + 1)]) < 0) right[index] = T(0) - right[index];
}
