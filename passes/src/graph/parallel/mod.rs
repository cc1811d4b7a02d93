//! Parallel regions: moves an axis of independent rows out of loops and branches, so that each block takes a tile of rows through
//! all of them, with its state on the chip.
//!
//! A region grows around each loop that is fastest so, and takes in the row-wise work beside it. A loop that has no such axis may
//! still be a region of one instance. Within a loop that cannot be a region, the longest runs that can are.

mod axes;
mod choose;
mod cost;
mod guess;
mod independence;
mod runs;
mod tile;

use std::cell::RefCell;

use axes::Frame;
use choose::Chooser;
use independence::Prover;
use xlac_ir::graph::{Graph, Op};

use crate::pipeline::Context;
use crate::rewrite::map_functions;

pub fn form(graph: &Graph, context: &mut Context) -> Graph {
    let (options, remarks) = (context.options, RefCell::new(&mut context.remarks));
    let (target, constants) = (&options.target, options.constants());
    // A GPU's atomics take whole words, and its deterministic scatters are sorted first.
    let least_colliding_bits = match (target.has_threads(), options.deterministic) {
        (false, _) => 0,
        (true, false) => 32,
        (true, true) => u32::MAX,
    };
    let prover = Prover { axis: None, least_colliding_bits, constants };
    map_functions(graph, &|function, _| {
        let formed = || Chooser::new(&Frame::new(function), target, prover, true).form(&mut remarks.borrow_mut());
        options.tidy(has_loop(function).then(formed).flatten(), function)
    })
}

fn has_loop(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| match &node.op {
        Op::Case(branches) => branches.iter().any(|branch| has_loop(branch)),
        op => matches!(op, Op::While(_)),
    })
}
