//! The figures as one SVG: how the site filled, and how far each measure is from its target.

use super::{
    figures::Figures,
    fill::Fill,
    ironic::Ironic,
    score::{Rounded, Row, Target},
};

const WIDTH: f64 = 1040.;
const MARGIN: f64 = 24.;
const LINE: f64 = 24.;
const CURVE_HEIGHT: f64 = 240.;
/// The bars reach this many doublings to either side of the target.
const DOUBLINGS: i32 = 4;

const INK: &str = "#1f2933";
const FAINT: &str = "#66727f";
const GRID: &str = "#e1e5ea";
const OURS: &str = "#1f6fc5";
const PEER: &str = "#7b8794";
const MISSED: &str = "#d9531e";

type Point = (f64, f64);

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Anchor {
    Start,
    Middle,
    End,
}

pub fn draw(figures: &Figures, rows: &[Row]) -> String {
    let mut page = Page { elements: Vec::new(), y: MARGIN };
    if let Some(fill) = &figures.fill {
        progress(&mut page, fill, figures.ironic.as_ref());
    }
    margins(&mut page, rows);
    let y = page.advance(LINE);
    page.text((MARGIN, y), Anchor::Start, FAINT, &figures.caption());
    page.finish()
}

/// Nodes that are `ACTIVE`, over time.
fn progress(page: &mut Page, fill: &Fill, ironic: Option<&Ironic>) {
    page.heading("Nodes ACTIVE, by seconds since the first order");
    let (left, right) = (MARGIN + 48., WIDTH - 250.);
    let bottom = page.advance(CURVE_HEIGHT + LINE / 2.);
    let seconds = Axis::up_to(ironic.map_or(0., |it| it.seconds).max(fill.seconds));
    let nodes = Axis::up_to(ironic.map_or(0, |it| it.nodes).max(fill.nodes).into());
    let x = |value| left + (right - left) * value / seconds.end();
    let y = |value| bottom - CURVE_HEIGHT * value / nodes.end();

    for tick in nodes.ticks() {
        page.line(&[(left, y(tick)), (right, y(tick))], GRID, 1.);
        page.text((left - 8., y(tick) + 4.), Anchor::End, FAINT, &Rounded(tick).to_string());
    }
    for tick in seconds.ticks() {
        page.text((x(tick), bottom + 18.), Anchor::Middle, FAINT, &format!("{} s", Rounded(tick)));
    }
    let ours = (OURS, "gpuaas", fill.rate(), &fill.curve);
    let peer = ironic.map(|it| (PEER, "Ironic", it.rate(), &it.curve));
    for (colour, name, rate, curve) in peer.into_iter().chain([ours]) {
        let points = [&(0., 0)].into_iter().chain(curve);
        let points: Vec<_> = points.map(|&(time, count)| (x(time), y(count as f64))).collect();
        page.line(&points, colour, 2.5);
        if let (Some(&(x, y)), Some((_, count))) = (points.last(), curve.last()) {
            let label = format!("{name}: {count} at {} a second", Rounded(rate));
            page.text((x + 8., y - 3.), Anchor::Start, colour, &label);
        }
    }
    page.advance(LINE * 2.);
}

/// A bar for each row with a target. Their units differ, so each is drawn as a ratio to its own.
fn margins(page: &mut Page, rows: &[Row]) {
    let rows: Vec<(&Row, Target)> = rows.iter().filter_map(|it| Some((it, it.target?))).collect();
    page.heading("Each measure against its target");
    let (middle, reach) = (570., 180.);
    let x = |margin: f64| middle + reach * (margin.log2() / f64::from(DOUBLINGS)).clamp(-1., 1.);

    let top = page.advance(LINE);
    let bottom = top + LINE * rows.len() as f64 + 10.;
    for doublings in (-DOUBLINGS..=DOUBLINGS).step_by(2) {
        let factor = 2_f64.powi(doublings);
        let (label, colour) = match doublings {
            ..0 => (format!("{}× worse", factor.recip()), GRID),
            0 => ("target".to_owned(), INK),
            1.. => (format!("{factor}× better"), GRID),
        };
        page.text((x(factor), top), Anchor::Middle, FAINT, &label);
        page.line(&[(x(factor), top + 6.), (x(factor), bottom)], colour, 1.);
    }
    for (row, target) in rows {
        let y = page.advance(LINE);
        let met = target.is_met_by(row.ours);
        let end = x(target.margin(row.ours));
        page.line(&[(middle, y - 4.), (end, y - 4.)], if met { OURS } else { MISSED }, 14.);
        page.text((MARGIN, y), Anchor::Start, INK, &row.measure);
        let figure = format!("{} {}, target {target}", Rounded(row.ours), row.unit);
        page.text((WIDTH - MARGIN, y), Anchor::End, if met { INK } else { MISSED }, &figure);
    }
    page.advance(LINE / 2.);
}

/// From zero, in about five round steps.
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    fn up_to(largest: f64) -> Self {
        let magnitude = 10_f64.powf((largest / 5.).log10().floor());
        let mut round = [1., 2., 5.].into_iter().map(|digit| digit * magnitude);
        let step = round.find(|step| step * 6. >= largest).unwrap_or(10. * magnitude);
        Self { step, steps: (largest / step).ceil() as u32 }
    }

    fn end(&self) -> f64 {
        self.step * f64::from(self.steps)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (0..=self.steps).map(|count| self.step * f64::from(count))
    }
}

/// An SVG that grows downwards.
struct Page {
    elements: Vec<String>,
    y: f64,
}

impl Page {
    fn advance(&mut self, distance: f64) -> f64 {
        self.y += distance;
        self.y
    }

    fn heading(&mut self, text: &str) {
        let y = self.advance(LINE / 2.);
        let style = format!(r#"fill="{INK}" font-size="16" font-weight="bold""#);
        self.elements.push(format!(r#"<text x="{MARGIN}" y="{y}" {style}>{text}</text>"#));
        self.advance(LINE / 2.);
    }

    fn text(&mut self, (x, y): Point, anchor: Anchor, colour: &str, text: &str) {
        let text = text.replace('&', "&amp;").replace('<', "&lt;");
        let style = format!(r#"text-anchor="{anchor}" fill="{colour}""#);
        self.elements.push(format!(r#"<text x="{x:.1}" y="{y:.1}" {style}>{text}</text>"#));
    }

    fn line(&mut self, points: &[Point], colour: &str, width: f64) {
        let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        let style = format!(r#"fill="none" stroke="{colour}" stroke-width="{width}""#);
        self.elements.push(format!(r#"<polyline points="{}" {style}/>"#, points.join(" ")));
    }

    fn finish(self) -> String {
        let (height, elements) = (self.y + MARGIN, self.elements.join("\n"));
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" font-size="13">
<rect width="{WIDTH}" height="{height}" fill="white"/>
{elements}
</svg>
"#
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_covers_its_data_in_round_steps() {
        for (largest, step, end) in [(10_000., 2000., 10_000.), (57.3, 10., 60.), (131., 50., 150.)]
        {
            let axis = Axis::up_to(largest);
            assert_eq!((axis.step, axis.end()), (step, end));
        }
    }
}
