//! Hopper's mbarriers, tensor copies and clusters as PTX.

use xlac_ir::DType;
use xlac_ir::lir::pipeline::Pipeline;
use xlac_ir::lir::{Address, Reg};

use super::matrix::{Assembly, Operand};

pub const AWAIT_EARLIER_LAUNCHES: &str = "griddepcontrol.wait; griddepcontrol.launch_dependents;";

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
                    self.remote(barrier, DType::U64, block)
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
            Pipeline::Copy { map, at, to, barrier, multicast } => {
                let (to, from) = (self.operand(Operand::Pointer(to, DType::U8)), self.tensor(map, at));
                let copy = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes";
                let operands = format!("[{to}], {from}, [{}]", self.barrier(barrier));
                match multicast {
                    true => {
                        let blocks = format!(".reg .b16 blocks; mov.b16 blocks, {};", (1 << cluster) - 1);
                        format!("{{ {blocks} {copy}.multicast::cluster {operands}, blocks; }}")
                    }
                    false => format!("{copy} {operands};"),
                }
            }
            Pipeline::Prefetch { map, at } => {
                format!("cp.async.bulk.prefetch.tensor.3d.L2.global {};", self.tensor(map, at))
            }
            Pipeline::Send { word, to, block } => {
                let (remote, word) = (self.remote(to, DType::U32, block), self.operand(Operand::Word(word)));
                format!("{{ {remote} st.shared::cluster.b32 [remote], {word}; }}")
            }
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

    /// Declares `remote` as the same address in another block of the cluster.
    fn remote(&mut self, address: Address, dtype: DType, block: Reg) -> String {
        let (address, block) = (self.operand(Operand::Pointer(address, dtype)), self.operand(Operand::Word(block)));
        format!(".reg .b32 remote; mapa.shared::cluster.u32 remote, {address}, {block};")
    }

    fn tensor(&mut self, map: u32, at: [Reg; 3]) -> String {
        let map = self.operand(Operand::TensorMap(map));
        format!("[{map}, {{{}}}]", at.map(|coordinate| self.operand(Operand::Word(coordinate))).join(", "))
    }
}
