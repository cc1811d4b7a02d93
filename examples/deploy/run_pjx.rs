//! Runs a `.pjx` from one f32 array to others, with the runtime crate alone.
//!
//! `cargo run -p xlac-runtime --example run_pjx -- model.pjx [--output NAME] 1 2 3 4`

use std::error::Error;

use xlac_runtime::format::{ElementType, Shape};
use xlac_runtime::{Buffer, Client, ClientOptions, Executable, ExecuteOptions};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1).peekable();
    let path = arguments.next().ok_or("usage: run_pjx MODEL.pjx [--output NAME] NUMBER...")?;
    let name = arguments.next_if_eq("--output").and_then(|_| arguments.next());
    let numbers = arguments.map(|number| number.parse()).collect::<Result<Vec<f32>, _>>()?;

    let executable = Executable::open(path.as_ref())?;
    let client =
        Client::new(ClientOptions { platform: Some(executable.program().target.platform()), ..Default::default() })?;
    let device = &client.devices()[0];
    let signature = &executable.main().signature;
    let wanted = name.map(|name| signature.output_position(&name)).transpose()?;
    let shape = match signature.parameters.first().ok_or("the program takes no array")? {
        // A vector's length may be dynamic.
        vector if vector.dims.len() == 1 => Shape::new(ElementType::F32, [numbers.len() as i64]),
        other => other.clone(),
    };
    let input = Buffer::from_bytes(device, shape, bytemuck::cast_slice(&numbers))?;

    let outputs = executable.load(device)?.execute(&[&input], &ExecuteOptions::default())?.outputs;
    for output in wanted.map_or(&outputs[..], |position| &outputs[position..=position]) {
        for bytes in output.to_vec()?.as_chunks().0 {
            println!("{}", f32::from_le_bytes(*bytes));
        }
    }
    Ok(())
}
