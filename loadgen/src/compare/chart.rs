//! A line chart as SVG, with no script and nothing to fetch.
//!
//! It paints its own background, so it can be read on a page whose theme is not the system's.

const WIDTH: f64 = 800.0;
const LEFT: f64 = 72.0;
const RIGHT: f64 = WIDTH - 36.0;
const TOP: f64 = 68.0;
const BOTTOM: f64 = 390.0;
const LEGEND_TOP: f64 = BOTTOM + 70.0;
const LEGEND_ROW: f64 = 22.0;
/// A generous width for a character of the legend, and for the line before a name.
const CHARACTER: f64 = 7.2;
const SWATCH: f64 = 40.0;
const LONGEST_NAME: usize = 88;

/// Each for a light and a dark background.
const COLOURS: [(&str, &str); 7] = [
    ("#0969da", "#58a6ff"),
    ("#d1570d", "#ff9a52"),
    ("#11856b", "#3fd0a8"),
    ("#b33fa0", "#f08ad9"),
    ("#8a6d00", "#e8d44d"),
    ("#59636e", "#b1bac4"),
    ("#a40e26", "#ff6b6b"),
];
/// So that colour is not all that tells lines apart.
const DASHES: [&str; 4] = ["none", "9 4", "2 4", "10 4 2 4"];

const STYLE: &str = "\
.chart{font:13px system-ui,-apple-system,'Segoe UI',Helvetica,Arial,sans-serif}\
.chart text{fill:#1f2328}.chart .faint{fill:#59636e}.chart .title{font-size:16px;font-weight:600}\
.chart .paper{fill:#fff}.chart .grid{stroke:#d1d9e0}\
.chart .line{fill:none;stroke:currentColor;stroke-width:2.2;stroke-linejoin:round}\
.chart circle{fill:currentColor}";
const DARK_STYLE: &str = "\
.chart text{fill:#f0f6fc}.chart .faint{fill:#9198a1}.chart .paper{fill:#0d1117}\
.chart .grid{stroke:#30363d}";

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A linear axis from its first tick to its last. For a logarithmic one, give it logarithms.
pub struct Axis {
    pub title: &'static str,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        let (low, high) = (self.ticks[0].0, self.ticks[self.ticks.len() - 1].0);
        from + (to - from) * ((value - low) / (high - low)).clamp(0.0, 1.0)
    }
}

#[derive(Default)]
pub struct Line {
    pub name: String,
    pub path: Vec<(f64, f64)>,
    /// Points to mark, each with what a pointer over it shows.
    pub marks: Vec<((f64, f64), String)>,
}

pub struct Chart {
    pub title: &'static str,
    pub subtitle: String,
    pub x: Axis,
    pub y: Axis,
    pub lines: Vec<Line>,
}

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{}</text>\n", escape(words))
}

fn shortened(name: &str, most: usize) -> String {
    match name.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.into(),
    }
}

fn stroke(number: usize, path: &str) -> String {
    let dashes = DASHES[number % DASHES.len()];
    format!("<path class=\"line\" stroke-dasharray=\"{dashes}\" d=\"M{path}\"/>\n")
}

impl Chart {
    pub fn svg(&self) -> String {
        let (legend, height) = self.legend();
        let colours = |pick: fn(&(&'static str, &'static str)) -> &'static str| -> String {
            let rule = |(at, pair)| format!(".chart .c{at}{{color:{}}}", pick(pair));
            COLOURS.iter().enumerate().map(rule).collect()
        };
        let (light, dark, title) = (colours(|pair| pair.0), colours(|pair| pair.1), self.title);
        let mut svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"chart\" role=\"img\" \
             width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" \
             aria-label=\"{title}\">\n\
             <style>{STYLE}{light}@media(prefers-color-scheme:dark){{{DARK_STYLE}{dark}}}</style>\n\
             <rect class=\"paper\" width=\"{WIDTH}\" height=\"{height}\" rx=\"6\"/>\n"
        );
        svg += &text(LEFT, 28.0, "class=\"title\"", title);
        svg += &text(LEFT, 48.0, "class=\"faint\"", &shortened(&self.subtitle, 105));
        svg += &self.axes();
        svg.extend(self.lines.iter().enumerate().map(|(number, line)| self.line(number, line)));
        if self.lines.iter().all(|line| line.path.is_empty() && line.marks.is_empty()) {
            let (x, y) = (LEFT.midpoint(RIGHT), TOP.midpoint(BOTTOM) - 12.0);
            svg += &text(x, y, "text-anchor=\"middle\"", "These runs timed nothing");
        }
        svg + &legend + "</svg>\n"
    }

    fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (self.x.place(x, LEFT, RIGHT), self.y.place(y, BOTTOM, TOP))
    }

    fn axes(&self) -> String {
        let mut svg = String::new();
        for (value, label) in &self.x.ticks {
            let x = self.x.place(*value, LEFT, RIGHT);
            svg += &format!("<path class=\"grid\" d=\"M{x:.1} {TOP}V{BOTTOM}\"/>\n");
            svg += &text(x, BOTTOM + 20.0, "text-anchor=\"middle\"", label);
        }
        for (value, label) in &self.y.ticks {
            let y = self.y.place(*value, BOTTOM, TOP);
            svg += &format!("<path class=\"grid\" d=\"M{LEFT} {y:.1}H{RIGHT}\"/>\n");
            svg += &text(LEFT - 8.0, y + 4.0, "text-anchor=\"end\"", label);
        }
        let centred = "class=\"faint\" text-anchor=\"middle\"";
        svg += &text(LEFT.midpoint(RIGHT), BOTTOM + 42.0, centred, self.x.title);
        let upright = format!("{centred} transform=\"rotate(-90)\"");
        svg + &text(-TOP.midpoint(BOTTOM), 16.0, &upright, self.y.title)
    }

    fn line(&self, number: usize, line: &Line) -> String {
        let mut svg = format!("<g class=\"c{}\">\n", number % COLOURS.len());
        if line.path.len() > 1 {
            let points = line.path.iter().map(|&point| self.place(point));
            let points: Vec<_> = points.map(|(x, y)| format!("{x:.1} {y:.1}")).collect();
            svg += &stroke(number, &points.join("L"));
        }
        for (point, note) in &line.marks {
            let ((x, y), note) = (self.place(*point), escape(note));
            svg += &format!(
                "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"4\"><title>{note}</title></circle>\n"
            );
        }
        svg + "</g>\n"
    }

    /// Returns it with the height of the whole chart.
    fn legend(&self) -> (String, f64) {
        let (mut svg, mut x, mut y) = (String::new(), LEFT, LEGEND_TOP);
        for (number, line) in self.lines.iter().enumerate() {
            let name = shortened(&line.name, LONGEST_NAME);
            let width = SWATCH + CHARACTER * name.chars().count() as f64;
            if x > LEFT && x + width > RIGHT {
                (x, y) = (LEFT, y + LEGEND_ROW);
            }
            let swatch = stroke(number, &format!("{x:.1} {:.1}h{}", y - 4.0, SWATCH - 8.0));
            svg += &format!("<g class=\"c{}\">{swatch}</g>\n", number % COLOURS.len());
            svg += &text(x + SWATCH, y, "", &name);
            x += width + 20.0;
        }
        (svg, y + 20.0)
    }
}
