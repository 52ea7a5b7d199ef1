use std::time::{Duration, Instant};

/// The value that `percent` of these do not exceed.
pub fn percentile<T: Copy + PartialOrd>(values: &mut [T], percent: usize) -> T {
    *values.select_nth_unstable_by((values.len() - 1) * percent / 100, |a, b| a.partial_cmp(b).unwrap()).1
}

pub fn median<T: Copy + PartialOrd>(values: impl IntoIterator<Item = T>) -> T {
    percentile(&mut Vec::from_iter(values), 50)
}

pub fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    let result = work();
    let elapsed = start.elapsed();
    drop(result);
    elapsed
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// A time to three figures, in a unit that suits it.
pub fn shown(time: Duration) -> String {
    let (value, unit) = match time.as_secs_f64() {
        seconds if seconds < 1e-3 => (seconds * 1e6, "µs"),
        seconds if seconds < 1.0 => (seconds * 1e3, "ms"),
        seconds => (seconds, "s"),
    };
    format!("{value:.*} {unit}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

/// A row of a Markdown table.
pub fn row<T: ToString>(cells: impl IntoIterator<Item = T>) {
    println!("| {} |", cells.into_iter().map(|cell| cell.to_string()).collect::<Vec<_>>().join(" | "));
}

pub fn header(names: &[&str]) {
    println!();
    row(names);
    row(names.iter().map(|_| "---"));
}

/// A row with the median, the 99th percentile and the worst of these times.
pub fn spread(name: &str, mut times: Vec<Duration>) {
    row([name.into()].into_iter().chain([50, 99, 100].map(|percent| shown(percentile(&mut times, percent)))));
}

pub fn spread_header(name: &str) {
    header(&[name, "median", "p99", "worst"]);
}
