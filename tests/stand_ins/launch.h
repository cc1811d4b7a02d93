// Gives the kernel KERNEL in the file SOURCE the entry that the stand-in runtime looks for.
#include SOURCE

// The model's. It calls `instance` for each thread of each block, and gives zero unless one broke a rule.
extern "C" int launch(void (*instance)(void**), unsigned grid, unsigned block, unsigned shared_bytes, void** arguments);

template <class... Pointers> static void call(void (*kernel)(Pointers...), void** arguments) {
    // Only the operands in braces are evaluated in order.
    struct Call { Call(void (*kernel)(Pointers...), Pointers... pointers) { kernel(pointers...); } };
    Call{kernel, static_cast<Pointers>(*arguments++)...};
}

#ifdef ON_CUBE_CORES
extern "C" void is_for_cube_cores() {}
#endif

#define PASTE(name) name##_on_host
#define ENTRY(name) PASTE(name)

extern "C" int ENTRY(KERNEL)(unsigned grid, unsigned block, unsigned shared_bytes, void** arguments) {
    return launch([](void** given) { call(xlac::KERNEL, given); }, grid, block, shared_bytes, arguments);
}
