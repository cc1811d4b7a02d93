//! Checks that tasks are in a valid order, and that their footprints say what their nests do.

use rustc_hash::FxHashMap;
use xlac_ir::kernel::Nest;

use super::{Region, Tasks, value_in};

pub fn verify(tasks: &Tasks) -> Result<(), String> {
    tasks.functions.iter().try_for_each(verify_region)
}

fn verify_region(Region { tasks, .. }: &Region) -> Result<(), String> {
    let writes =
        tasks.iter().enumerate().flat_map(|(time, task)| task.footprint.writes.iter().map(move |&value| (value, time)));
    let last_written: FxHashMap<_, _> = writes.collect();
    for (time, task) in tasks.iter().enumerate() {
        let footprint = &task.footprint;
        if let Some(early) = footprint.inputs().find(|value| last_written.get(value).is_some_and(|&then| then >= time))
        {
            return Err(format!("task {time} reads {early} before it is written"));
        }
        let (nests, mut stored) = (task.work.nests(), Vec::new());
        let is_loaded = |buffer| nests.iter().flat_map(Nest::loads).any(|load| load.0 == buffer);
        for nest in nests {
            nest.verify().map_err(|rule| format!("task {time}: {rule}"))?;
            let reads_own =
                nest.loads().all(|(from, _)| footprint.reads.contains(&value_in(from)) || stored.contains(&from));
            stored.extend(nest.all_stores().flat_map(|store| &store.buffers));
            if !reads_own || !stored.iter().all(|&to| footprint.writes.contains(&value_in(to)) || is_loaded(to)) {
                return Err(format!("task {time} touches a value that is not in its footprint"));
            }
        }
        task.work.regions().into_iter().try_for_each(verify_region)?;
    }
    Ok(())
}
