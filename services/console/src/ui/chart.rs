//! Charts in SVG. The drawing stretches with the window, and the labels are text beside it.

use std::fmt::Write;

use maud::{Markup, html};

use super::grouped;

/// The drawing's own units, each way.
const SIZE: f64 = 1000.0;
/// How many series the style sheet has colours for.
pub const COLOURS: usize = 8;

/// A value for each step from left to right. A step without one is a gap.
pub struct Series {
    pub name: String,
    pub values: Vec<Option<f64>>,
}

pub struct Axes<'a> {
    pub title: &'a str,
    pub unit: &'a str,
    /// Spread evenly from left to right.
    pub labels: &'a [String],
    /// The axis reaches at least this far.
    pub least_top: f64,
}

fn colour(index: usize) -> String {
    format!("series-{}", index % COLOURS)
}

/// To a plain number whose half is plain too.
fn round_up(value: f64) -> f64 {
    let unit = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * unit)
        .find(|&top| top >= value)
        .unwrap_or(10.0 * unit)
}

fn frame(axes: &Axes<'_>, top: f64, marks: Markup) -> Markup {
    let tick = |value: f64| grouped((value * 1000.0).round() / 1000.0);
    html! {
        figure.chart {
            figcaption { (axes.title) " " span.faint { (axes.unit) } }
            .y aria-hidden="true" { span { (tick(top)) } span { (tick(top / 2.0)) } span { "0" } }
            svg viewBox="0 0 1000 1000" preserveAspectRatio="none" role="img" aria-label=(axes.title) {
                path.grid d="M0 0H1000M0 500H1000M0 1000H1000" {}
                (marks)
            }
            .x aria-hidden="true" { @for label in axes.labels { span { (label) } } }
        }
    }
}

pub fn lines(axes: &Axes<'_>, series: &[Series]) -> Markup {
    let values = series.iter().flat_map(|it| it.values.iter().flatten());
    let top = round_up(values.copied().fold(axes.least_top, f64::max));
    let path = |values: &[Option<f64>]| {
        let (mut path, mut is_drawing) = (String::new(), false);
        for (step, value) in values.iter().enumerate() {
            if let Some(value) = value {
                let x = SIZE * step as f64 / (values.len().max(2) - 1) as f64;
                let y = SIZE * (1.0 - value.max(0.0) / top);
                // A line of no length still shows, as a dot.
                let _ = if is_drawing {
                    write!(path, "L{x:.0} {y:.0}")
                } else {
                    write!(path, "M{x:.0} {y:.0}h0")
                };
            }
            is_drawing = value.is_some();
        }
        path
    };
    frame(
        axes,
        top,
        html! {
            @for (index, Series { name, values }) in series.iter().enumerate() {
                path class={ "line " (colour(index)) } d=(path(values)) { title { (name) } }
            }
        },
    )
}

/// The series on top of each other. `describe` is given a series' and a step's numbers.
pub fn stacks(
    axes: &Axes<'_>,
    series: &[Series],
    describe: impl Fn(usize, usize) -> String,
) -> Markup {
    let steps = series.first().map_or(0, |it| it.values.len());
    let value =
        |it: &Series, step: usize| it.values.get(step).copied().flatten().unwrap_or(0.0).max(0.0);
    let below =
        |index: usize, step| series.iter().take(index).map(|it| value(it, step)).sum::<f64>();
    let top =
        round_up((0..steps).map(|step| below(series.len(), step)).fold(axes.least_top, f64::max));
    let (width, unit) = (SIZE / steps as f64, SIZE / top);
    let round = |number: f64| format!("{number:.1}");
    frame(
        axes,
        top,
        html! {
            @for (index, it) in series.iter().enumerate() { @for step in (0..steps).filter(|&step| value(it, step) > 0.0) {
                rect class=(colour(index)) x=(round(width * (step as f64 + 0.15))) width=(round(width * 0.7))
                    y=(round(SIZE - unit * below(index + 1, step))) height=(round(unit * value(it, step))) {
                    title { (describe(index, step)) }
                }
            } }
        },
    )
}

pub fn legend<'a>(names: impl IntoIterator<Item = &'a str>) -> Markup {
    html! {
        ul.legend { @for (index, name) in names.into_iter().enumerate() {
            li { span class={ "swatch " (colour(index)) } {} (name) }
        } }
    }
}

/// How full something is, with marks where a warning and an alarm begin.
pub fn gauge(name: &str, used: u64, limit: u64) -> Markup {
    let percent =
        if limit == 0 { 100.0 * used.min(1) as f64 } else { 100.0 * used as f64 / limit as f64 };
    let tone = match percent {
        90.0.. => "bad",
        80.0.. => "warn",
        _ => "good",
    };
    html! {
        svg class={ "gauge " (tone) } role="meter" aria-label=(name) aria-valuemin="0" aria-valuemax=(limit)
            aria-valuenow=(used.min(limit)) {
            rect.track y="3" width="100%" height="8" rx="2" {}
            rect.fill y="3" width={ (format!("{:.1}", percent.min(100.0))) "%" } height="8" rx="2" {}
            @for mark in ["80%", "90%"] { line.mark x1=(mark) x2=(mark) y2="14" { title { (mark) } } }
        }
    }
}
