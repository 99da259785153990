//! Draws each query's two times on a logarithmic axis, so that the distance between them is its speed-up.

use crate::report::{Report, Row};

const WIDTH: f64 = 860.0;
const MARGIN: f64 = 20.0;
/// Above the first row, for the title, the legend and the axis.
const HEAD: f64 = 112.0;
const ROW_HEIGHT: f64 = 17.0;
const LETTER_WIDTH: f64 = 7.0;
/// Right of the plot, for the speed-ups.
const TAIL: f64 = 100.0;

const OFF: &str = "#8a8f98";
const ON: &str = "#1f6fd0";
const FAULT: &str = "#c62f2f";

/// From one power of ten, in milliseconds, to another.
struct Axis {
    left: f64,
    powers: (i32, i32),
}

impl Axis {
    fn fitting(rows: &[Row]) -> Axis {
        let timed = rows.iter().filter(|row| row.speedup().is_some());
        let logarithms = timed.flat_map(|row| [row.off, row.on]).map(f64::log10);
        let least = logarithms.clone().reduce(f64::min).unwrap_or(0.0).floor() as i32;
        let greatest = logarithms.reduce(f64::max).unwrap_or(0.0).ceil() as i32;
        let letters = rows.iter().map(|row| row.name.chars().count()).max().unwrap_or(0);
        Axis { left: 2.0 * MARGIN + LETTER_WIDTH * letters.min(40) as f64, powers: (least, greatest.max(least + 1)) }
    }

    fn x(&self, milliseconds: f64) -> f64 {
        let share = (milliseconds.log10() - f64::from(self.powers.0)) / f64::from(self.powers.1 - self.powers.0);
        self.left + share * (WIDTH - TAIL - self.left)
    }

    fn grid(&self, bottom: f64) -> String {
        let mark = |power: i32| {
            let milliseconds = 10f64.powi(power);
            let label = if power < 3 { format!("{milliseconds} ms") } else { format!("{} s", milliseconds / 1000.0) };
            let x = self.x(milliseconds);
            line([x, HEAD - 14.0], [x, bottom], "#e2e4e8", 1) + &text([x, HEAD - 24.0], "middle", "", &label)
        };
        (self.powers.0..=self.powers.1).map(mark).collect()
    }

    fn row(&self, row: &Row, y: f64) -> String {
        let name = text([self.left - MARGIN, y], "end", "", &row.name);
        let Some(speedup) = row.speedup() else {
            return name + &text([self.left + 6.0, y], "start", &format!(r#"fill="{FAULT}""#), "failed");
        };
        let ([off, on], is_fault) = ([row.off, row.on].map(|time| [self.x(time), y]), row.verdict.is_fault());
        let colour = if is_fault || speedup < 1.0 { FAULT } else { ON };
        let figure = if is_fault { row.verdict.words().into() } else { row.speedup_text() };
        let figure = text([WIDTH - MARGIN, y], "end", &format!(r#"fill="{colour}""#), &figure);
        [name, line(off, on, "#b9bec6", 2), dot(off, OFF), dot(on, ON), figure].concat()
    }
}

/// The greatest speed-up comes first.
pub fn draw(report: &Report) -> String {
    let mut rows: Vec<&Row> = report.rows.iter().collect();
    rows.sort_by(|a, b| b.speedup().unwrap_or(0.0).total_cmp(&a.speedup().unwrap_or(0.0)));
    let (axis, y) = (Axis::fitting(&report.rows), |position: usize| HEAD + ROW_HEIGHT * position as f64);
    let height = y(rows.len()) + MARGIN / 2.0;
    let key = |x: f64, colour, label| dot([x + 4.0, 64.0], colour) + &text([x + 14.0, 64.0], "start", "", label);
    let parts = [
        text([MARGIN, 22.0], "start", r#"font-size="15" font-weight="bold""#, &report.title),
        text([MARGIN, 43.0], "start", "", &report.summary()),
        key(MARGIN, ON, "pg_cascades on"),
        key(MARGIN + 130.0, OFF, "off"),
        text([WIDTH - MARGIN, HEAD - 24.0], "end", "", "speed-up"),
        axis.grid(y(rows.len()) - ROW_HEIGHT / 2.0),
        rows.iter().enumerate().map(|(position, row)| axis.row(row, y(position))).collect(),
    ];
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"
 font-family="sans-serif" font-size="12" fill="#30343a">
<rect width="100%" height="100%" fill="white"/>
{}</svg>
"##,
        parts.concat()
    )
}

/// `y` is the middle of the letters.
fn text([x, y]: [f64; 2], anchor: &str, attributes: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<text x=\"{x:.1}\" y=\"{}\" text-anchor=\"{anchor}\" {attributes}>{content}</text>\n", y + 4.0)
}

fn line([x1, y1]: [f64; 2], [x2, y2]: [f64; 2], colour: &str, width: u8) -> String {
    format!("<path d=\"M{x1:.1} {y1}L{x2:.1} {y2}\" stroke=\"{colour}\" stroke-width=\"{width}\"/>\n")
}

fn dot([x, y]: [f64; 2], colour: &str) -> String {
    format!("<circle cx=\"{x:.1}\" cy=\"{y}\" r=\"4\" fill=\"{colour}\"/>\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Verdict;

    #[test]
    fn the_axis_spans_all_times_and_names_are_escaped() {
        let row = Row { name: "a<b".into(), off: 2500.0, on: 0.4, is_ours: true, verdict: Verdict::Same };
        let chart = draw(&Report { title: "t".into(), rows: vec![row, Row::failed("c".into(), "no")] });
        for part in [">0.1 ms<", ">10 s<", ">a&lt;b<", ">6250x<", ">failed<"] {
            assert!(chart.contains(part), "{part} is missing from {chart}");
        }
    }
}
