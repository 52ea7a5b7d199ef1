//! The rates of forwarded requests, as a bar chart.

use crate::Contender;
use crate::report::Results;

const WIDTH: f64 = 720.0;
const LEFT: f64 = 170.0;
const LONGEST_BAR: f64 = 470.0;
const ROW: f64 = 22.0;

pub fn draw(results: &Results) -> String {
    let bars: Vec<_> = results.0.iter().filter(|((_, contender), _)| *contender <= Contender::Nats).collect();
    let fastest = bars.iter().map(|(_, figures)| figures.rate).fold(1.0, f64::max);
    let (mut shapes, mut y) = (String::new(), 36.0);
    for group in bars.chunk_by(|(first, _), (second, _)| first.0 == second.0) {
        let workers = group[0].0.0;
        y += ROW / 2.0;
        let label = format!("{workers} worker{}", if workers == 1 { "" } else { "s" });
        shapes += &format!("<text x='16' y='{}' font-weight='600'>{label}</text>\n", y + 14.0);
        for ((_, contender), figures) in group {
            let (name, rate) = (contender.name().trim_end_matches(", forwarded"), figures.rate);
            let (length, baseline) = (rate / fastest * LONGEST_BAR, y + 14.0);
            let colour = if *contender == Contender::Askup { "#0969da" } else { "#afb8c1" };
            shapes += &format!(
                "<text x='{}' y='{baseline}' text-anchor='end'>{name}</text>\
                 <rect x='{LEFT}' y='{y}' width='{length:.1}' height='18' rx='2' fill='{colour}'/>\
                 <text x='{:.1}' y='{baseline}'>{rate:.0}</text>\n",
                LEFT - 8.0,
                LEFT + length + 6.0,
            );
            y += ROW;
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {}' width='{WIDTH}' font-family='sans-serif' \
         font-size='13' fill='#1f2328'>\n<rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='16' y='26' font-size='15' font-weight='600'>Requests forwarded and durably answered, a second</text>\n\
         {shapes}</svg>\n",
        y + ROW / 2.0
    )
}
