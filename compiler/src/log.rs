//! Shows the compiler's `tracing` spans, each with the time that it took.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::time::Uptime;
use tracing_subscriber::prelude::*;

/// Logs to standard error what `XLAC_LOG` asks for: a level, or a list such as `info,xlac_passes=debug`.
/// A subscriber that the process already has is left in place.
pub fn log_from_env() -> Result<(), String> {
    let Some(setting) = std::env::var("XLAC_LOG").ok().filter(|setting| !setting.is_empty()) else { return Ok(()) };
    let mut targets: Targets = setting.parse().map_err(|why| format!("XLAC_LOG is {setting:?}: {why}"))?;
    // Salsa reports every query that it looks at, so it is shown only when it is named.
    if targets.iter().all(|(target, _)| !target.starts_with("salsa")) {
        targets = targets.with_target("salsa", Level::WARN);
    }
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_span_events(FmtSpan::CLOSE);
    let _ = tracing_subscriber::registry()
        .with(lines.with_timer(Uptime::default()).with_target(false))
        .with(targets)
        .try_init();
    Ok(())
}
