//! Prints results as Markdown tables. A figure that misses its target is in bold.

use crate::measure::{Cell, Sample};
use crate::scenario::{Figure, Gauge, Limit, Row, Suite};
use crate::server::Contender;

pub type RowResult<'a> = (&'a Row, Vec<Cell<Sample>>);
pub type GaugeResult<'a> = (&'a Gauge, Vec<Cell<f64>>);

pub struct Report<'a> {
    pub contenders: &'a [Contender],
}

impl Report<'_> {
    pub fn ratios(&self, results: &[RowResult], suite: &Suite) {
        let (title, figure): (_, fn(&Sample) -> f64) = match suite.figure {
            Figure::Cpu => ("Server CPU per request in ns", |sample| sample.cpu_ns),
            Figure::TailLatency => ("p99.9 in µs", |sample| sample.latency_us[2]),
        };
        println!("{title}, and the better peer's over ours (target).\n");
        self.header(true);
        let mut ratios = vec![Vec::new(); self.contenders.len()];
        let mut lines = Vec::new();
        for (row, cells) in results {
            let best = self.best_peer(cells, figure);
            let (mut line, mut worst) = (vec![row.name.clone()], f64::INFINITY);
            for ((contender, cell), ratios) in self.contenders.iter().zip(cells).zip(&mut ratios) {
                line.push(show(cell, |sample| rounded(figure(sample))));
                let Some(shards) = contender.shards else { continue };
                let target = row.targets.iter().find(|target| target.0 == shards).and_then(|t| t.1);
                line.push(show(cell, |sample| at_least(best / figure(sample), target)));
                if let (Cell::Done(sample), false) = (cell, best.is_nan()) {
                    ratios.push(best / figure(sample));
                    worst = worst.min(best / figure(sample));
                }
            }
            lines.push((worst, line));
        }
        if suite.worst_first {
            lines.sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        let mut lines: Vec<_> = lines.into_iter().map(|line| line.1).collect();
        if suite.mean_target.is_some() {
            let place = if suite.worst_first { 0 } else { lines.len() };
            lines.insert(place, self.means(&ratios, suite.mean_target));
        }
        lines.into_iter().for_each(print_line);
        println!();
    }

    fn means(&self, ratios: &[Vec<f64>], target: Option<f64>) -> Vec<String> {
        let cells = self.contenders.iter().zip(ratios).flat_map(|(contender, ratios)| {
            let mean =
                (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
            let mean =
                contender.shards.map(|shards| at_least(mean, target.filter(|_| shards == 1)));
            [String::new()].into_iter().chain(mean)
        });
        ["geometric mean".into()].into_iter().chain(cells).collect()
    }

    pub fn speeds(&self, results: &[RowResult]) {
        println!(
            "Thousands of requests a second, and p50 / p99 / p99.9 of a whole pipeline in µs.\n"
        );
        self.header(false);
        let speed = |sample: &Sample| {
            let latency = sample.latency_us.map(rounded).join(" / ");
            format!("{} ({latency})", rounded(sample.per_second / 1e3))
        };
        for (row, cells) in results {
            print_line(
                [row.name.clone()].into_iter().chain(cells.iter().map(|cell| show(cell, speed))),
            );
        }
        println!();
    }

    pub fn gauges(&self, results: &[GaugeResult]) {
        println!(
            "Less is better. A ratio is our overhead (payload left out) over the better peer's.\n"
        );
        self.header(true);
        for (gauge, cells) in results {
            let best = self.best_peer(cells, |figure| *figure);
            let verdict = |figure: &f64| match gauge.limit {
                Limit::Absolute(most) => emphasised(format!("(under {most})"), *figure >= most),
                Limit::Ratio(most) => {
                    let ratio = (figure - gauge.payload) / (best - gauge.payload);
                    emphasised(format!("{} ({most})", two_places(ratio)), ratio > most)
                }
            };
            let columns = self.contenders.iter().zip(cells).flat_map(|(contender, cell)| {
                let verdict = contender.shards.map(|_| show(cell, verdict));
                [show(cell, |figure| rounded(*figure))].into_iter().chain(verdict)
            });
            print_line([gauge.name.clone()].into_iter().chain(columns));
        }
        println!();
    }

    /// NaN if no peer has a figure.
    fn best_peer<T>(&self, cells: &[Cell<T>], figure: impl Fn(&T) -> f64) -> f64 {
        let figures = self.contenders.iter().zip(cells).filter_map(|pair| match pair {
            (Contender { shards: None, .. }, Cell::Done(result)) => Some(figure(result)),
            _ => None,
        });
        figures.fold(f64::NAN, f64::min)
    }

    fn header(&self, with_ratios: bool) {
        let mut names = vec![String::new()];
        for contender in self.contenders {
            names.push(contender.name.clone());
            names.extend(contender.shards.filter(|_| with_ratios).map(|_| "ratio".into()));
        }
        let rule = "--:|".repeat(names.len() - 1);
        print_line(names);
        println!("|---|{rule}");
    }
}

fn print_line(cells: impl IntoIterator<Item = String>) {
    println!("| {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
}

fn show<T>(cell: &Cell<T>, done: impl Fn(&T) -> String) -> String {
    match cell {
        Cell::NotRun => String::new(),
        Cell::Failed => "**failed**".into(),
        Cell::Done(result) => done(result),
    }
}

fn at_least(ratio: f64, target: Option<f64>) -> String {
    match target {
        Some(least) => emphasised(format!("{} ({least})", two_places(ratio)), ratio < least),
        None => two_places(ratio),
    }
}

fn emphasised(text: String, missed: bool) -> String {
    if missed { format!("**{text}**") } else { text }
}

fn two_places(figure: f64) -> String {
    if figure.is_nan() { "-".into() } else { format!("{figure:.2}") }
}

fn rounded(figure: f64) -> String {
    match figure {
        f64::INFINITY => "timed out".into(),
        100.0.. => format!("{figure:.0}"),
        10.0.. => format!("{figure:.1}"),
        _ => two_places(figure),
    }
}
