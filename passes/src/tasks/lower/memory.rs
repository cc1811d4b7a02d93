//! The state that a register loop only writes. It stays in memory, where each row has elements of its own.

use xlac_ir::DType;
use xlac_ir::graph::Value;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{BufferId, NodeId, Op, Store, Write};
use xlac_ir::scalar::ScalarOp;

use super::assume::{Assuming, Known};
use super::registers::layouts;
use super::{Binding, Frame, Lowered, Lowerer};
use crate::analysis::write_only::WriteChain;
use crate::remarks::NotInRegisters;

/// A store of the nest, for the check that rows do not collide.
pub struct Written {
    output: Value,
    offset: Expr,
    /// Otherwise the first row does it for all.
    is_per_row: bool,
}

/// Each state of an output between two updates has a buffer of its own, which does not exist. They are numbered down from
/// here, far from the graph's values.
const FIRST_VERSION: u32 = u32::MAX;

impl Lowerer<'_> {
    /// A new state of an output. Only a masked write may read it.
    pub(super) fn new_version(&mut self) -> Binding {
        self.versions += 1;
        Binding::Memory(BufferId(FIRST_VERSION - self.versions))
    }

    /// Notes that the values of `chain`, in a loop's `body`, are states of `output`, a result of the outermost loop.
    pub(super) fn bind_chain(&mut self, body: Frame, chain: &WriteChain, output: Value) {
        self.outputs.extend(chain.nested.map(|nested| ((body, nested), output)));
        for &scattered in &chain.scatters {
            let version = self.new_version();
            self.bindings.insert((body, scattered), version);
        }
    }

    /// Lowers the writes of `chain`, and gives those that are not in its nested loop.
    pub(super) fn chain_stores(&mut self, body: Frame, chain: &WriteChain, output: Value) -> Lowered<Vec<Store>> {
        let (graph, mut all) = (self.graph(body), Vec::new());
        if let Some(nested) = chain.nested {
            self.bind_control_flow(body, graph.definition(nested))?;
        }
        for node in chain.scatters.iter().map(|&scattered| graph.definition(scattered)) {
            let (layout, stores) = self.updates(body, node, output)?;
            let Some(&Binding::Memory(before)) = self.bindings.get(&(body, node.operands[0])) else {
                unreachable!("a chain starts in memory")
            };
            for mut store in stores {
                self.written.push(Written { output, offset: store.offset.clone(), is_per_row: layout.rows > 1 });
                store.guard = store.guard.and(&Guard::within(&Expr::axis(0, self.rows), layout.rows));
                match &mut store.write {
                    Write::Replace => self.mask_write_back(body, &mut store, before)?,
                    Write::Combine { unique, .. } => *unique = true,
                }
                all.push(store);
            }
        }
        Ok(all)
    }

    /// Masks a store where it would write back the element that `version` has there.
    fn mask_write_back(&mut self, body: Frame, store: &mut Store, version: BufferId) -> Lowered<()> {
        let Op::Map(ScalarOp::Select, operands) = self.builder.node(store.values[0]).op.clone() else { return Ok(()) };
        let mut landing = Assuming::new(self.builder.nodes(), store.mask.map(|mask| (mask, true)));
        let mut read_from = |value: NodeId| {
            let Known::Same(load) = landing.resolve(value) else { return None };
            let Op::Load { buffer, offset, guard } = &self.builder.node(load).op else { return None };
            (*buffer == version && guard.is_always()).then(|| offset.clone())
        };
        let (changes, new, read) = match (read_from(operands[1]), read_from(operands[2])) {
            (_, Some(read)) => (operands[0], operands[1], read),
            (Some(read), _) => (self.not(operands[0]), operands[2], read),
            _ => return Ok(()),
        };
        // JAX converts the two indices differently, so that they differ if one overflows.
        if read != store.offset {
            let same = self.builder.push(Op::Holds(Guard::within(&(read - store.offset.clone()), 1)), DType::Bool);
            let differ = self.not(same);
            let moves = self.all([differ].into_iter().chain(store.mask));
            self.guess_false(body, moves, NotInRegisters::StateTooLarge)?;
        }
        (store.values[0], store.mask) = (new, Some(self.all([changes].into_iter().chain(store.mask))));
        Ok(())
    }

    /// Iterations are ordered only within a row, so no two rows may write one element, even at different times.
    pub fn check_rows_write_apart(&self) -> Lowered<()> {
        let is_safe = |Written { output, .. }: &Written| {
            let stores = || self.written.iter().filter(|other| other.output == *output);
            let mut shared_out = layouts(self.graph(Self::TOP).dims(*output)).filter(|layout| layout.rows == self.rows);
            stores().all(|store| !store.is_per_row)
                || shared_out.any(|layout| stores().all(|store| store.is_per_row && layout.owns(&store.offset)))
        };
        let mut firsts = self.written.chunk_by(|a, b| a.output == b.output).map(|run| &run[0]);
        if firsts.all(is_safe) { Ok(()) } else { Err(NotInRegisters::RowsCollide) }
    }

    pub fn is_version(&self, buffer: BufferId) -> bool {
        buffer.0 >= FIRST_VERSION - self.versions
    }
}
