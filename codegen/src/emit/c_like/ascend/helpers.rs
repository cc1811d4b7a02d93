//! The functions that Ascend C kernels call: the steps of a queue, and what the scalar unit lacks.

use crate::emit::c_like::Helper;

pub const HELPERS: &[Helper] = &[
    "template <class T> inline GlobalTensor<T> global(GM_ADDR start, u64 bytes) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)start, bytes / sizeof(T));
    return tensor;
}",
    "inline u32 round_up(u32 count, u32 unit) { return (count + unit - 1) / unit * unit; }",
    "template <class Queue, class S> inline void acquire(Queue& queue, LocalTensor<S>& strip) {
    strip = queue.template AllocTensor<S>();
}",
    "template <class Queue, class S, class T>
inline void fetch(Queue& queue, LocalTensor<S>& strip, const GlobalTensor<T>& from, u32 count) {
    acquire(queue, strip);
    const DataCopyExtParams run{1, u32(count * sizeof(T)), 0, 0, 0};
    DataCopyPad(strip.template ReinterpretCast<T>(), from, run, DataCopyPadExtParams<T>());
    queue.EnQue(strip);
    strip = queue.template DeQue<S>();
}",
    "template <class Queue, class S, class T>
inline void send(Queue& queue, LocalTensor<S>& strip, const GlobalTensor<T>& to, u32 count) {
    queue.EnQue(strip);
    strip = queue.template DeQue<S>();
    DataCopyPad(to, strip.template ReinterpretCast<T>(), DataCopyExtParams{1, u32(count * sizeof(T)), 0, 0, 0});
    queue.FreeTensor(strip);
}",
    "// A copy goes round the cache, whose lines two cores must not both write.
template <class T, class V> inline void put(TBuf<TPosition::VECCALC>& outlet, const GlobalTensor<T>& to, V value) {
    LocalTensor<T> one = outlet.Get<T>();
    PipeBarrier<PIPE_ALL>();
    one.SetValue(0, T(value));
    PipeBarrier<PIPE_ALL>();
    DataCopyPad(to, one, DataCopyExtParams{1, u32(sizeof(T)), 0, 0, 0});
}",
    "template <class T> inline void flush(const GlobalTensor<T>& any) {
    DataCacheCleanAndInvalid<T, CacheLine::ENTIRE_DATA_CACHE, DcciDst::CACHELINE_OUT>(any);
}",
    "inline float fabsf(float x) { return bit_cast<float>(bit_cast<u32>(x) & 0x7fffffffu); }",
    "inline float sqrtf(float x) { return sqrt(x); }",
    "inline float rintf(float x) {
    const float size = fabsf(x), whole = size < 0x1p23f ? size + 0x1p23f - 0x1p23f : size;
    return bit_cast<float>(bit_cast<u32>(whole) | (bit_cast<u32>(x) & 0x80000000u));
}",
    "inline float floorf(float x) { const float near = rintf(x); return near > x ? near - 1.0f : near; }",
    "inline float ceilf(float x) { return -floorf(-x); }",
    "// The errors of the product, after Dekker, and of the sum, after Knuth, are added back.
inline float fmaf(float a, float b, float c) {
    const float a1 = bit_cast<float>(bit_cast<u32>(a) & 0xfffff000u), a2 = a - a1;
    const float b1 = bit_cast<float>(bit_cast<u32>(b) & 0xfffff000u), b2 = b - b1;
    const float product = a * b, sum = product + c, part = sum - product;
    const float error = a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2 + (product - (sum - part) + (c - part));
    return fabsf(error) > 0.0f ? sum + error : sum;
}",
    "inline float from_u64(u64 x) { return i64(x) >= 0 ? float(i64(x)) : 2.0f * float(i64(x >> 1 | (x & 1))); }",
    "inline u64 to_u64(float x) { return x < 0x1p63f ? u64(i64(x)) : u64(i64(x * 0.5f)) << 1; }",
    "template <class T> inline T popcount(T x) { return ScalarGetCountOfValue<1>(u64(x) << (64 - 8 * sizeof(T))); }",
    "template <class T> inline T leading_zeros(T x) {
    return x == 0 ? 8 * sizeof(T) : ScalarCountLeadingZero(u64(x) << (64 - 8 * sizeof(T)));
}",
    "template <class T> inline T mul_high(T a, T b) { return u64(a) * u64(b) >> 8 * sizeof(T); }
inline u64 mul_high(u64 a, u64 b) {
    const u64 a1 = a >> 32, a0 = u32(a), b1 = b >> 32, b0 = u32(b), middle = a1 * b0 + (a0 * b0 >> 32);
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + u32(middle)) >> 32);
}
inline i64 mul_high(i64 a, i64 b) { return mul_high(u64(a), u64(b)) - (a < 0 ? b : 0) - (b < 0 ? a : 0); }",
];
