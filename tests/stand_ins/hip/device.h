// What hiprtc gives a kernel, for a host compiler. Each of a wavefront's 64 lanes is a coroutine of wavefronts.cpp.
#pragma once

#define __global__
#define __device__
#define __shared__
#define __launch_bounds__(threads)

// What a lane brings to an operation of the whole wavefront.
union Offer {
    unsigned word;
    struct { float left[4], right[4]; } factors;
};

extern "C" {
struct Index { unsigned x; };
extern Index gridDim, blockIdx, threadIdx;

void __syncthreads();
// Waits for the whole wavefront, and gives what each of its lanes brought.
const Offer* exchange_in_wavefront(const Offer& offer);
// Lets other threads and blocks go on, since this one may be waiting for them.
void let_others_run();
// A product of 16 by 16 with `each` steps of the depth in each lane, as AMD lays it out.
void multiply_in_wavefront(const Offer& offer, int each, float* sums);

float fabsf(float), floorf(float), ceilf(float), rintf(float), sqrtf(float), fmaf(float, float, float);
double fabs(double), floor(double), ceil(double), rint(double), sqrt(double), fma(double, double, double);
}

inline unsigned __shfl(unsigned x, int lane) { return exchange_in_wavefront({x})[lane % 64].word; }
inline unsigned __shfl_xor(unsigned x, int by) { return __shfl(x, threadIdx.x ^ by); }
inline unsigned __shfl_up(unsigned x, int by) { return __shfl(x, threadIdx.x - (threadIdx.x % 64 < by ? 0 : by)); }

inline unsigned long long __ballot(bool vote) {
    const Offer* votes = exchange_in_wavefront({vote});
    unsigned long long bits = 0;
    for (int lane = 0; lane < 64; ++lane) bits |= (unsigned long long)votes[lane].word << lane;
    return bits;
}

inline void __builtin_amdgcn_wave_barrier() { exchange_in_wavefront({}); }
inline void __builtin_amdgcn_fence(int, const char*) {}
inline void __threadfence() {}
#define __hip_atomic_load(pointer, order, scope) (let_others_run(), *(pointer))

using Sums = float __attribute__((vector_size(16)));
using Halves = _Float16 __attribute__((vector_size(8)));
using Shorts = short __attribute__((vector_size(8)));

inline Sums __builtin_amdgcn_mfma_f32_16x16x4f32(float a, float b, Sums sums, int, int, int) {
    return multiply_in_wavefront({.factors = {{a}, {b}}}, 1, (float*)&sums), sums;
}

inline Sums __builtin_amdgcn_mfma_f32_16x16x16f16(Halves a, Halves b, Sums sums, int, int, int) {
    Offer offer;
    for (int i = 0; i < 4; ++i) offer.factors.left[i] = a[i], offer.factors.right[i] = b[i];
    return multiply_in_wavefront(offer, 4, (float*)&sums), sums;
}

inline Sums __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(Shorts a, Shorts b, Sums sums, int, int, int) {
    const auto widen = [](unsigned short bits) { return __builtin_bit_cast(float, unsigned(bits) << 16); };
    Offer offer;
    for (int i = 0; i < 4; ++i) offer.factors.left[i] = widen(a[i]), offer.factors.right[i] = widen(b[i]);
    return multiply_in_wavefront(offer, 4, (float*)&sums), sums;
}

// Only one coroutine runs at a time.
#define ATOMIC(name, result) \
    template <class T> T name(T* place, T value) { T old = *place; *place = result; return old; }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicMin, old < value ? old : value)
ATOMIC(atomicMax, old > value ? old : value)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)
ATOMIC(atomicExch, value)
template <class T> T atomicCAS(T* place, T expected, T value) {
    return atomicExch(place, *place == expected ? value : *place);
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
