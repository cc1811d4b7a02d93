//! Hopper's mbarriers, tensor copies and clusters as PTX.

use xlac_ir::DType;
use xlac_ir::lir::pipeline::Pipeline;
use xlac_ir::lir::{Address, Program, Reg};

use super::matrix::{Assembly, Operand};

const AWAIT_EARLIER_LAUNCHES: &str = "griddepcontrol.wait; griddepcontrol.launch_dependents;";
const MAKE_WAY: &str = "griddepcontrol.launch_dependents; griddepcontrol.wait;";

/// What the program must begin with.
pub fn opening(program: &Program) -> Option<&'static str> {
    program.waits_at_start().then_some(if program.makes_way { MAKE_WAY } else { AWAIT_EARLIER_LAUNCHES })
}

impl Assembly {
    pub(super) fn pipeline(&mut self, statement: &Pipeline, cluster: u32) {
        self.text = match *statement {
            Pipeline::Init { barrier, arrivals } => {
                let barrier = self.barrier(barrier);
                format!("mbarrier.init.shared::cta.b64 [{barrier}], {arrivals}; fence.mbarrier_init.release.cluster;")
            }
            Pipeline::Arrive { barrier, block: None } => {
                format!("mbarrier.arrive.shared::cta.b64 _, [{}];", self.barrier(barrier))
            }
            Pipeline::Arrive { barrier, block: Some(block) } => {
                format!(
                    "{{ {} mbarrier.arrive.shared::cluster.b64 _, [remote]; }}",
                    self.remote("remote", barrier, DType::U64, block)
                )
            }
            Pipeline::Expect { barrier, bytes } => {
                format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {bytes};", self.barrier(barrier))
            }
            Pipeline::Await { barrier, parity } => {
                let (barrier, parity) = (self.barrier(barrier), self.operand(Operand::Word(parity)));
                let test = format!("mbarrier.try_wait.parity.shared::cta.b64 ended, [{barrier}], {parity}");
                format!("{{\n.reg .pred ended;\nagain:\n{test};\n@!ended bra again;\n}}")
            }
            Pipeline::Copy { map, at, to, barrier, multicast, streaming } => {
                let (to, from) = (self.operand(Operand::Pointer(to, DType::U8)), self.tensor(map, at));
                let mut copy = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes".to_owned();
                let (mut setup, mut operands) = (String::new(), format!("[{to}], {from}, [{}]", self.barrier(barrier)));
                if multicast {
                    setup += &format!(".reg .b16 blocks; mov.b16 blocks, {}; ", (1 << cluster) - 1);
                    (copy, operands) = (copy + ".multicast::cluster", operands + ", blocks");
                }
                if streaming {
                    setup += ".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy; ";
                    (copy, operands) = (copy + ".L2::cache_hint", operands + ", policy");
                }
                format!("{{ {setup}{copy} {operands}; }}")
            }
            Pipeline::Prefetch { map, at } => {
                format!("cp.async.bulk.prefetch.tensor.3d.L2.global {};", self.tensor(map, at))
            }
            Pipeline::Send { word, to, barrier, block } => {
                let (to, word) = (self.remote("to", to, DType::U32, block), self.operand(Operand::Word(word)));
                let barrier = self.remote("remote", barrier, DType::U64, block);
                let store = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32";
                format!("{{ {to} {barrier} {store} [to], {word}, [remote]; }}")
            }
            Pipeline::PublishTiles => "fence.proxy.async.shared::cta;".into(),
            Pipeline::ClusterBarrier => "barrier.cluster.arrive; barrier.cluster.wait;".into(),
            Pipeline::Registers { count, grows } => {
                format!("setmaxnreg.{}.sync.aligned.u32 {count};", if grows { "inc" } else { "dec" })
            }
            Pipeline::AwaitEarlierLaunches => AWAIT_EARLIER_LAUNCHES.into(),
        };
    }

    fn barrier(&mut self, barrier: Address) -> String {
        self.operand(Operand::Pointer(barrier, DType::U64))
    }

    /// Declares `name` as the same address in another block of the cluster.
    fn remote(&mut self, name: &str, address: Address, dtype: DType, block: Reg) -> String {
        let (address, block) = (self.operand(Operand::Pointer(address, dtype)), self.operand(Operand::Word(block)));
        format!(".reg .b32 {name}; mapa.shared::cluster.u32 {name}, {address}, {block};")
    }

    fn tensor(&mut self, map: u32, at: [Reg; 3]) -> String {
        let map = self.operand(Operand::TensorMap(map));
        format!("[{map}, {{{}}}]", at.map(|coordinate| self.operand(Operand::Word(coordinate))).join(", "))
    }
}
