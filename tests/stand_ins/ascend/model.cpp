// Runs the blocks of a launch in turn, each on a fresh core whose every bit is known to be written or not.
//
// The chip's pipes run side by side. Queues order copies with vector calls, and the compiler orders vector calls with
// each other; for all else the model wants a barrier of all pipes.
#include "model.h"

#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

namespace model {
namespace {

// Select takes the last 8 KiB of the 192 for itself.
constexpr unsigned UNIFIED_BYTES = 184 << 10, ALIGNMENT = 32, MAX_BUFFERS = 64, EVENTS = 8, CORES = 40;
constexpr unsigned char WRITTEN = 0xff;

enum State { FREE, ALLOCATED, QUEUED, DEQUEUED };
enum Pipe { SCALAR, VECTOR, COPY };

struct Buffer {
    Position position;
    int first, count;
    unsigned start, bytes, loan;
    State state;
    // The pipes that have used it since the last barrier, as bits. For the scalar pipe only writes count.
    unsigned busy;
};

struct Core {
    Buffer buffers[MAX_BUFFERS];
    unsigned buffer_count, used_bytes, loans, events[CALCULATION + 1];
    bool cache_is_dirty;
} core;

alignas(ALIGNMENT) unsigned char memory[UNIFIED_BYTES], written[UNIFIED_BYTES];
unsigned current_block, grid_size;
jmp_buf failure;

Buffer& buffer_of(Local tensor) {
    require(tensor.buffer >= 0, "a tensor has no buffer");
    Buffer& buffer = core.buffers[tensor.buffer];
    require(buffer.loan == tensor.loan, "queue misuse: a tensor is used after it was freed");
    return buffer;
}

// Checks that a pipe may use `bytes` from `skipped` on, and gives their place in the Unified Buffer.
unsigned use(Local tensor, Pipe pipe, unsigned long skipped, unsigned long bytes, bool writes) {
    Buffer& buffer = buffer_of(tensor);
    require(skipped + bytes <= tensor.bytes, "an access is outside its tensor");
    require(pipe == SCALAR || tensor.start % ALIGNMENT == 0, "a tensor is misaligned");
    if (buffer.position != CALCULATION) {
        const State wanted = (buffer.position == IN) == (pipe == COPY) ? ALLOCATED : DEQUEUED;
        require(buffer.state == wanted, "queue misuse: a tensor is used on the wrong side of its queue");
    }
    const bool queue_orders = buffer.position != CALCULATION && pipe != SCALAR;
    const unsigned ordered = queue_orders ? 1 << VECTOR | 1 << COPY : 1 << pipe;
    require((buffer.busy & ~ordered) == 0, "two pipes use a buffer with no barrier between");
    if (pipe != SCALAR || writes) buffer.busy |= 1 << pipe;
    return tensor.start + skipped;
}

const void* read(Local tensor, Pipe pipe, unsigned long skipped, unsigned long bytes) {
    const unsigned start = use(tensor, pipe, skipped, bytes, false);
    unsigned char all = WRITTEN;
    for (unsigned i = 0; i < bytes; ++i) all &= written[start + i];
    require(all == WRITTEN, "unwritten memory is read");
    return memory + start;
}

void* write(Local tensor, Pipe pipe, unsigned long skipped, unsigned long bytes) {
    const unsigned start = use(tensor, pipe, skipped, bytes, true);
    memset(written + start, WRITTEN, bytes);
    return memory + start;
}

const float* floats(Local tensor, int count) { return static_cast<const float*>(read(tensor, VECTOR, 0, 4ul * count)); }
float* new_floats(Local tensor, int count) { return static_cast<float*>(write(tensor, VECTOR, 0, 4ul * count)); }

char* within(Global tensor, long skipped, long bytes) {
    require(skipped >= 0 && skipped + bytes <= tensor.bytes, "an access is outside global memory");
    return tensor.start + skipped;
}

Buffer& queue_buffer(int queue, Local tensor) {
    Buffer& buffer = buffer_of(tensor);
    require(buffer.first == queue, "queue misuse: a tensor is of another queue");
    return buffer;
}

// The buffer of a queue that is in this state and was lent the longest ago.
int find(int queue, State state) {
    require(queue >= 0, "queue misuse: a queue has no buffers");
    int found = -1;
    for (int i = queue; i < queue + core.buffers[queue].count; ++i) {
        if (core.buffers[i].state == state && (found < 0 || core.buffers[i].loan < core.buffers[found].loan)) found = i;
    }
    return found;
}

unsigned size_of(Element type) { return type == U8 ? 1 : type <= BFLOAT ? 2 : 4; }

// `OTHER` stands for int32.
float number(Element type, const void* at) {
    switch (type) {
        case HALF: return *static_cast<const _Float16*>(at);
        case BFLOAT: return __builtin_bit_cast(float, uint32_t{*static_cast<const uint16_t*>(at)} << 16);
        case FLOAT: return *static_cast<const float*>(at);
        case U8: return *static_cast<const uint8_t*>(at);
        default: return *static_cast<const int32_t*>(at);
    }
}

uint16_t to_bfloat(float x) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, x);
    return isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

float result(Operation operation, float a, float b) {
    switch (operation) {
        case ADD: return a + b;
        case SUB: return a - b;
        case MUL: return a * b;
        case DIV: return a / b;
        case MIN: return isnan(a) || a < b || (a == b && signbit(a)) ? a : b;
        case MAX: return isnan(a) || a > b || (a == b && signbit(b)) ? a : b;
        case ABS: return fabsf(a);
        case SQRT: return sqrtf(a);
        case EXP: return expf(a);
        default: return logf(a);
    }
}

}  // namespace

void require(bool condition, const char* otherwise) {
    if (condition) return;
    fprintf(stderr, "Ascend model, block %u: %s\n", current_block, otherwise);
    longjmp(failure, 1);
}

int block() { return current_block; }

int reserve(Position position, int count, unsigned bytes) {
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    const int first = core.buffer_count;
    require(first + count <= MAX_BUFFERS, "there are too many buffers");
    require(position == CALCULATION || (core.events[position] += count) <= EVENTS, "there are too many queues");
    require(core.used_bytes + 1ul * count * bytes <= UNIFIED_BYTES, "the Unified Buffer is overfull");
    memset(written + core.used_bytes, 0, count * bytes);
    for (int i = 0; i < count; ++i, core.used_bytes += bytes) {
        core.buffers[core.buffer_count++] = {position, first, count, core.used_bytes, bytes};
    }
    return first;
}

Local whole(int buffer) {
    require(buffer >= 0, "a tensor has no buffer");
    return {buffer, core.buffers[buffer].start, core.buffers[buffer].bytes, core.buffers[buffer].loan};
}

Local part(Local of, unsigned start, unsigned bytes) {
    require(1ul * start + bytes <= of.bytes, "a tensor is outside its buffer");
    return {of.buffer, of.start + start, bytes, of.loan};
}

Local allocate(int queue) {
    const int found = find(queue, FREE);
    require(found >= 0, "queue misuse: all its tensors are in use");
    Buffer& buffer = core.buffers[found];
    buffer.state = ALLOCATED, buffer.loan = ++core.loans;
    memset(written + buffer.start, 0, buffer.bytes);
    return whole(found);
}

void enqueue(int queue, Local tensor) {
    Buffer& buffer = queue_buffer(queue, tensor);
    require(buffer.state == ALLOCATED && find(queue, QUEUED) < 0, "queue misuse: a tensor cannot be enqueued");
    buffer.state = QUEUED;
}

Local dequeue(int queue) {
    const int found = find(queue, QUEUED);
    require(found >= 0, "queue misuse: it is empty");
    core.buffers[found].state = DEQUEUED;
    return whole(found);
}

void release(int queue, Local tensor) {
    Buffer& buffer = queue_buffer(queue, tensor);
    require(buffer.state != QUEUED, "queue misuse: a tensor is freed in its queue");
    buffer.state = FREE, buffer.loan = ++core.loans;
}

void wait_for_all_pipes() {
    for (unsigned i = 0; i < core.buffer_count; ++i) core.buffers[i].busy = 0;
}

void get(Local from, unsigned index, void* value, unsigned size) {
    memcpy(value, read(from, SCALAR, 1ul * index * size, size), size);
}

void set(Local to, unsigned index, const void* value, unsigned size) {
    memcpy(write(to, SCALAR, 1ul * index * size, size), value, size);
}

void get(Global from, long index, void* value, unsigned size) { memcpy(value, within(from, index * size, size), size); }

void set(Global to, long index, const void* value, unsigned size) {
    require(grid_size == 1, "several cores write through caches that are not coherent");
    core.cache_is_dirty = true;
    memcpy(within(to, index * size, size), value, size);
}

void flush_cache() { core.cache_is_dirty = false; }

void copy(Local to, Global from, unsigned bytes) {
    require(bytes > 0, "a copy is empty");
    // The filler up to the next 32 bytes stays unwritten, since nothing should depend on it.
    use(to, COPY, 0, (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT, true);
    memcpy(write(to, COPY, 0, bytes), within(from, 0, bytes), bytes);
}

void copy(Global to, Local from, unsigned bytes) {
    require(bytes > 0, "a copy is empty");
    require(!core.cache_is_dirty, "a copy may be overwritten by a line of the cache");
    memcpy(within(to, 0, bytes), read(from, COPY, 0, bytes), bytes);
}

// What is unwritten stays so.
void copy(Local to, Local from, unsigned bytes) {
    require(bytes % ALIGNMENT == 0, "the length of a copy is misaligned");
    const unsigned source = use(from, VECTOR, 0, bytes, false), target = use(to, VECTOR, 0, bytes, true);
    memmove(memory + target, memory + source, bytes);
    memmove(written + target, written + source, bytes);
}

void fill(Local to, const void* value, unsigned size, int count) {
    char* start = static_cast<char*>(write(to, VECTOR, 0, 1ul * size * count));
    for (int i = 0; i < count; ++i) memcpy(start + i * size, value, size);
}

void calculate(Operation operation, Local to, Local a, const Local* b, float scalar, int count) {
    const float *x = floats(a, count), *y = b ? floats(*b, count) : nullptr;
    float* z = new_floats(to, count);
    for (int i = 0; i < count; ++i) z[i] = result(operation, x[i], y ? y[i] : scalar);
}

// The chip combines neighbours, as a tree.
void fold(Operation operation, Local to, Local from, Local work, int count) {
    require(count > 0, "a reduction is empty");
    float* partial = static_cast<float*>(memmove(new_floats(work, count), floats(from, count), 4ul * count));
    for (int step = 1; step < count; step *= 2) {
        for (int i = 0; i + step < count; i += 2 * step) partial[i] = result(operation, partial[i], partial[i + step]);
    }
    *new_floats(to, 1) = partial[0];
    memset(written + work.start, 0, 4ul * count);
}

void cast(Local to, Element to_type, Local from, Element from_type, int mode, int count) {
    enum { NONE, RINT, FLOOR, CEIL };
    const unsigned to_size = size_of(to_type), from_size = size_of(from_type);
    const bool rounds_to_whole = from_type == to_type;
    const bool is_right = to_size > from_size ? mode == NONE : rounds_to_whole ? mode != NONE : mode == RINT;
    require(is_right, "the rounding mode is wrong for the types");
    const char* source = static_cast<const char*>(read(from, VECTOR, 0, 1ul * from_size * count));
    void* target = write(to, VECTOR, 0, 1ul * to_size * count);
    for (int i = 0; i < count; ++i) {
        float x = number(from_type, source + i * from_size);
        if (rounds_to_whole) x = mode == FLOOR ? floorf(x) : mode == CEIL ? ceilf(x) : rintf(x);
        if (to_type == HALF) static_cast<_Float16*>(target)[i] = _Float16(x);
        if (to_type == BFLOAT) static_cast<uint16_t*>(target)[i] = to_bfloat(x);
        if (to_type == FLOAT) static_cast<float*>(target)[i] = x;
    }
}

// A comparison must run past the end of a short strip, so the bit of an unwritten element is only unwritten too.
void compare(Local bits, Element type, Local a, const Local* b, float scalar, int mode, int count) {
    const unsigned size = size_of(type), bytes = size * count;
    require(bytes % 256 == 0, "the length of a comparison is misaligned");
    const unsigned first = use(a, VECTOR, 0, bytes, false), second = b ? use(*b, VECTOR, 0, bytes, false) : first;
    const unsigned target = use(bits, VECTOR, 0, count / 8, true);
    memset(memory + target, 0, count / 8);
    memset(written + target, 0, count / 8);
    for (int i = 0; i < count; ++i) {
        const float x = number(type, memory + first + i * size);
        const float y = b ? number(type, memory + second + i * size) : scalar;
        const bool answers[] = {x < y, x > y, x == y, x <= y, x >= y, x != y};
        memory[target + i / 8] |= answers[mode] << i % 8;
        written[target + i / 8] |= (written[first + i * size] & written[second + i * size] & 1) << i % 8;
    }
}

void select(Local to, Local bits, Local a, Local b, int count) {
    const unsigned mask = use(bits, VECTOR, 0, (count + 7) / 8, false);
    const float *x = floats(a, count), *y = floats(b, count);
    float* z = new_floats(to, count);
    for (int i = 0; i < count; ++i) {
        require(written[mask + i / 8] >> i % 8 & 1, "unwritten memory is read");
        z[i] = memory[mask + i / 8] >> i % 8 & 1 ? x[i] : y[i];
    }
}

void multiply(Element type, Matrix a, Matrix b, Matrix c, int rows, int columns, int depth) {
    const auto check = [](Matrix matrix, int rows, int columns, unsigned size) {
        within(matrix.tensor, 0, (rows - 1) * matrix.down + (columns - 1) * matrix.across + size);
    };
    require(rows > 0 && columns > 0 && depth > 0, "a product is empty");
    check(a, rows, depth, size_of(type)), check(b, depth, columns, size_of(type)), check(c, rows, columns, 4);
    for (int i = 0; i < rows; ++i) {
        for (int j = 0; j < columns; ++j) {
            const char *x = a.tensor.start + i * a.down, *y = b.tensor.start + j * b.across;
            float sum = 0;
            // The cube unit takes 32 bytes of K at a time. The model assumes that it rounds once for them.
            for (int k = 0; k < depth;) {
                double part = 0;
                for (int end = k + 32 / size_of(type); k < end && k < depth; ++k) {
                    part += double(number(type, x + k * a.across)) * number(type, y + k * b.down);
                }
                sum = float(sum + part);
            }
            memcpy(c.tensor.start + i * c.down + j * c.across, &sum, 4);
        }
    }
}

extern "C" int launch(void (*kernel)(void**), unsigned grid, unsigned, unsigned, void** arguments) {
    if (setjmp(failure)) return 1;
    require((grid_size = grid) <= CORES, "there are more blocks than cores");
    for (current_block = 0; current_block < grid; ++current_block) {
        core = {};
        kernel(arguments);
        require(!core.cache_is_dirty, "scalar stores stay in the cache");
        for (unsigned i = 0; i < core.buffer_count; ++i) {
            require(core.buffers[i].state == FREE, "queue misuse: a tensor is never freed");
        }
    }
    return 0;
}

}  // namespace model
