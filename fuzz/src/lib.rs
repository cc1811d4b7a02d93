//! What the two readers of modules share.
#![cfg(feature = "frontend")]


/// Whether the input would go to the reader of bytecode.
pub fn is_bytecode(input: &[u8]) -> bool {
    input.windows(4).any(|window| window == b"ML\xEFR")
}

/// A module is refused with a message, or else gives a valid graph.
pub fn read_module(input: &[u8]) {
    match xlac_frontend::read("input", input.to_vec()).and_then(|module| xlac_frontend::import(&module)) {
        Ok(program) => xlac_ir::graph::verify(&program.graph).unwrap(),
        Err(errors) => assert!(errors.to_string().starts_with("error: ")),
    }
}
