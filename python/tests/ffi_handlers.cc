#include <dlfcn.h>

#include <chrono>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error Affine(ffi::Buffer<ffi::F32> x, float scale, ffi::Span<const int32_t> offsets, std::string_view mode,
                         ffi::ResultBuffer<ffi::F32> y) {
  if (mode != "affine") return ffi::Error::InvalidArgument("unknown mode " + std::string(mode));
  for (size_t i = 0; i < x.element_count(); i++) {
    y->typed_data()[i] = x.typed_data()[i] * scale + offsets[i % x.dimensions().back()];
  }
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(affine, Affine,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Attr<float>("scale")
                                  .Attr<ffi::Span<const int32_t>>("offsets")
                                  .Attr<std::string_view>("mode")
                                  .Ret<ffi::Buffer<ffi::F32>>());

static ffi::Future Later(ffi::Buffer<ffi::F32> x, bool fails, ffi::ResultBuffer<ffi::F32> y) {
  ffi::Promise promise;
  ffi::Future future(promise);
  std::thread([=, from = x.typed_data(), to = y->typed_data(), count = x.element_count()]() mutable {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::copy_n(from, count, to);
    fails ? promise.SetError(ffi::Error::Internal("too late")) : promise.SetAvailable();
  }).detach();
  return future;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    later, Later, ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F32>>().Attr<bool>("fails").Ret<ffi::Buffer<ffi::F32>>());

static ffi::Future Reverse(ffi::ScratchAllocator scratch, ffi::ThreadPool pool, int32_t ordinal, ffi::Buffer<ffi::F32> x,
                           ffi::ResultBuffer<ffi::F32> y) {
  ffi::Promise promise;
  ffi::Future future(promise);
  auto* copy = static_cast<float*>(*scratch.Allocate(x.size_bytes(), 4096));
  size_t count = x.element_count();
  std::copy_n(x.typed_data(), count, copy);
  bool is_sound = reinterpret_cast<size_t>(copy) % 4096 == 0 && pool.num_threads() > 0 && ordinal == 0;
  pool.Schedule([=, to = y->typed_data()]() mutable {
    std::reverse_copy(copy, copy + count, to);
    is_sound ? promise.SetAvailable() : promise.SetError(ffi::Error::Internal("a service gave a wrong answer"));
  });
  return future;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(reverse, Reverse,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ScratchAllocator>()
                                  .Ctx<ffi::ThreadPool>()
                                  .Ctx<ffi::DeviceOrdinal>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>());

// Through the driver, so that building this needs no CUDA toolkit.
static ffi::Error DeviceCopy(void* stream, ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  auto copy = reinterpret_cast<int (*)(void*, void*, size_t, void*)>(dlsym(driver, "cuMemcpyDtoDAsync_v2"));
  if (copy(y->untyped_data(), x.untyped_data(), x.size_bytes(), stream)) return ffi::Error::Internal("the copy failed");
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(device_copy, DeviceCopy,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<void*>>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>());
