//! Kernels on i32 arrays, with a block for each element. Each has three arguments, and writes the first.

use super::*;

type Entry = unsafe extern "C" fn(&[*mut i32; 3], i64, i64, *mut u8);

unsafe extern "C" fn add(&[sum, a, b]: &[*mut i32; 3], begin: i64, end: i64, scratch: *mut u8) {
    assert!(scratch.addr().is_multiple_of(64));
    for index in begin as usize..end as usize {
        // SAFETY: each array has an element for each block, and the kernel asks for scratch memory.
        unsafe {
            scratch.cast::<i32>().write_volatile(*a.add(index));
            *sum.add(index) = scratch.cast::<i32>().read_volatile().wrapping_add(*b.add(index));
        }
    }
}

unsafe extern "C" fn less(&[result, a, b]: &[*mut i32; 3], _: i64, _: i64, _: *mut u8) {
    // SAFETY: the result is a byte, and the others have an element.
    unsafe { *result.cast() = *a < *b };
}

/// Machine code that jumps to a function of this program.
fn trampoline(function: Entry) -> Vec<u8> {
    let address = (function as usize).to_le_bytes();
    if cfg!(target_arch = "x86_64") {
        [&[0x48, 0xb8][..], &address, &[0xff, 0xe0]].concat() // movabs rax, address; jmp rax
    } else {
        [&[0x50, 0, 0, 0x58, 0, 2, 0x1f, 0xd6][..], &address].concat() // ldr x16, 8; br x16
    }
}

/// Loads `%a` and `%b` for `body`, which stores at `%to`.
fn ptx(body: &str) -> String {
    format!(
        ".version 7.0\n.target sm_80\n.address_size 64
        .extern .shared .align 4 .b8 memory[];
        .visible .entry kernel(.param .u64 p0, .param .u64 p1, .param .u64 p2) {{
            .reg .pred %p; .reg .b32 %i, %a, %b; .reg .b64 %to, %pa, %pb;
            ld.param.u64 %to, [p0]; ld.param.u64 %pa, [p1]; ld.param.u64 %pb, [p2];
            mov.u32 %i, %ctaid.x;
            mad.wide.u32 %to, %i, 4, %to; mad.wide.u32 %pa, %i, 4, %pa; mad.wide.u32 %pb, %i, 4, %pb;
            ld.u32 %a, [%pa]; ld.u32 %b, [%pb];
            {body}
            ret;
        }}"
    )
}

impl Builder {
    fn launch(&mut self, label: &str, function: Entry, body: &str, [to, a, b]: [Slice; 3]) -> Command {
        let blocks = a.size / 4;
        let code = if self.pjx.program.target.platform() == Platform::Cpu {
            let image = self.pjx.add_blob(trampoline(function));
            KernelCode::Cpu(CpuKernel {
                image,
                entry: 0,
                blocks,
                scratch_bytes: 4,
                estimated_ns: 10 * blocks,
                has_while_loop: false,
            })
        } else {
            let source = self.pjx.add_blob(ptx(body));
            let is_stand_in = self.pjx.program.target.platform() != Platform::Cuda;
            let binary = is_stand_in.then(|| self.pjx.add_blob(&stand_ins::IMAGE[..]));
            let entry = if is_stand_in { label.trim_start_matches("demanding ") } else { "kernel" }.into();
            KernelCode::Gpu(GpuKernel { source, binary, entry, grid: blocks as u32, block: 1, ..GpuKernel::default() })
        };
        self.pjx.program.kernels.push(Kernel { label: label.into(), cost: Cost::default(), code: Some(code) });
        let arguments = vec![Argument::write(to), Argument::read(a), Argument::read(b)];
        Launch { kernel: self.pjx.program.kernels.len() as u32 - 1, arguments }.into()
    }

    pub fn add(&mut self, sum: Slice, a: Slice, b: Slice) -> Command {
        self.launch("add", add, "add.u32 %a, %a, %b; st.u32 [%to], %a;", [sum, a, b])
    }

    pub fn less(&mut self, result: Slice, a: Slice, b: Slice) -> Command {
        self.launch("less", less, "setp.lt.s32 %p, %a, %b; selp.u32 %a, 1, 0, %p; st.u8 [%to], %a;", [result, a, b])
    }

    /// On a GPU, a cooperative kernel that adds by way of more shared memory than a kernel gets unasked.
    pub fn demanding_add(&mut self, sum: Slice, a: Slice, b: Slice) -> Command {
        let body = "st.volatile.shared.u32 [memory+90000], %a; ld.volatile.shared.u32 %a, [memory+90000];
                    add.u32 %a, %a, %b; st.u32 [%to], %a;";
        let command = self.launch("demanding add", add, body, [sum, a, b]);
        if let Some(Kernel { code: Some(KernelCode::Gpu(code)), .. }) = self.pjx.program.kernels.last_mut() {
            (code.shared_bytes, code.cooperative) = (90_004, true);
        }
        command
    }
}

/// `(a, b) -> a + b`, in `a`'s memory if `in_place`.
pub fn adder(device: &Device, count: i64, in_place: bool) -> (Builder, Vec<Command>) {
    let mut builder = Builder::new(device);
    let (a, b, sum) = (builder.parameter(ints(count)), builder.parameter(ints(count)), builder.output(ints(count)));
    builder.plan.signature.aliases.extend(in_place.then_some(Alias { output: 0, parameter: 0 }));
    let commands = vec![builder.add(sum, a, b)];
    (builder, commands)
}

pub fn load_adder(device: &Device, count: i64, in_place: bool) -> LoadedExecutable {
    let (builder, commands) = adder(device, count, in_place);
    builder.load(commands)
}
