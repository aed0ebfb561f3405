//! Every comparison that has targets, in one command, with its tables and charts.

mod canvas;
mod latency;
mod ratios;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::compare::Plan;
use crate::options::{Programs, choose_baseline};
use crate::report::{Report, write_json};
use crate::server::{FAR_MS, Placement, Variants};
use crate::{option_name, or_all, positive};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Setup {
    /// One node on MinIO
    Minio,
    /// One node in a directory
    Directory,
    /// One node, with MinIO 20 ms away
    Far,
    /// A Connected pair on MinIO
    Pair,
    /// A pair with journals, with MinIO 20 ms away
    Journals,
}

impl Setup {
    fn placement(self) -> Placement {
        let store_ms = if matches!(self, Self::Far | Self::Journals) { FAR_MS } else { 0 };
        Placement { pair: matches!(self, Self::Pair | Self::Journals), journals: self == Self::Journals, store_ms }
    }

    fn title(self) -> String {
        match self {
            Self::Minio => "On MinIO".into(),
            Self::Directory => "In a directory".into(),
            Self::Far => format!("MinIO {FAR_MS} ms away"),
            Self::Pair => "A pair on MinIO".into(),
            Self::Journals => format!("With journals, {FAR_MS} ms away"),
        }
    }
}

/// The results of one setup.
#[derive(Serialize, Deserialize)]
struct Section {
    setup: Setup,
    #[serde(flatten)]
    report: Report,
}

#[derive(clap::Args)]
pub struct Settings {
    /// Setups to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    setups: Vec<Setup>,
    /// Where to write the JSON, the tables and the charts
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Leave out the null server
    #[arg(long)]
    no_null: bool,
    /// The memory setting of zerofs-fast and ZeroFS
    #[arg(long, default_value_t = 2.0, value_parser = positive)]
    memory_size_gb: f64,
    #[command(flatten)]
    variants: Variants,
    #[command(flatten)]
    plan: Plan,
}

impl Settings {
    /// Rewrites the output after each cell, so that a run that is cut off loses only one. A setup that cannot
    /// start does not stop the others.
    pub fn run(&self, programs: &Programs) -> Result<()> {
        let mut lineups = Vec::new();
        for &setup in or_all(&self.setups) {
            let Placement { pair, journals, store_ms } = setup.placement();
            let programs = match setup {
                Setup::Directory => programs.in_directory(),
                _ => programs.on_minio(journals).with_context(|| format!("cannot run {}", option_name(&setup)))?,
            };
            let mut servers = self.variants.expand(programs.placed(self.memory_size_gb, pair, store_ms))?;
            servers.extend((!self.no_null).then(|| programs.null()).transpose()?);
            lineups.push((setup, servers));
        }
        let (mut sections, mut abandoned) = (Vec::new(), Vec::new());
        publish(&sections, &self.out)?;
        for (setup, servers) in lineups {
            println!("\n## {}\n", setup.title());
            let earlier = sections.len();
            let outcome = self.plan.run(&servers, choose_baseline(&servers, None)?, |report| {
                sections.truncate(earlier);
                sections.push(Section { setup, report: report.clone() });
                publish(&sections, &self.out)
            });
            if let Err(error) = outcome {
                eprintln!("{} failed: {error:#}", option_name(&setup));
                abandoned.push(option_name(&setup));
            }
        }
        ensure!(abandoned.is_empty(), "these setups failed: {}", abandoned.join(", "));
        Report::ensure_no_failures(sections.iter().map(|section| &section.report))
    }
}

#[derive(clap::Args)]
pub struct Merge {
    /// The matrix.json of each run; a later one's cells replace an earlier one's
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Where to write the JSON, the tables and the charts
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Merge {
    pub fn run(&self) -> Result<()> {
        let mut merged = Vec::new();
        for path in &self.files {
            let add = |merged: &mut _| {
                let sections: Vec<Section> = serde_json::from_slice(&fs::read(path)?)?;
                sections.into_iter().try_for_each(|section| merge(merged, section))
            };
            add(&mut merged).with_context(|| format!("cannot merge {}", path.display()))?;
        }
        publish(&merged, &self.out)
    }
}

fn merge(merged: &mut Vec<Section>, new: Section) -> Result<()> {
    let Some(Section { report, .. }) = merged.iter_mut().find(|section| section.setup == new.setup) else {
        merged.push(new);
        return Ok(());
    };
    let is_alike = report.heading() == new.report.heading();
    ensure!(is_alike, "{} was run with other servers or settings than before", option_name(&new.setup));
    for cell in new.report.cells {
        match report.cells.iter_mut().find(|old| old.case == cell.case) {
            Some(old) => *old = cell,
            None => report.cells.push(cell),
        }
    }
    Ok(())
}

fn publish(sections: &[Section], out: &Path) -> Result<()> {
    let write = |name: &str, text: String| {
        let path = out.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    };
    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    write_json(Some(&out.join("matrix.json")), &sections)?;

    let mut page = String::from("# Results\n");
    if let Some(chart) = ratios::draw(sections)? {
        write("ratios.svg", chart)?;
        page += "\n![Ratios to the peers](ratios.svg)\n";
    }
    for section @ Section { setup, report } in sections {
        let plot = format!("latency-{}.svg", option_name(setup));
        write(&plot, latency::draw(section)?)?;
        let rows: String = report.cells.iter().map(|cell| report.rows(cell)).collect();
        let (title, heading, verdict) = (setup.title(), report.heading(), report.verdict());
        page += &format!("\n## {title}\n\n{heading}{rows}{verdict}\n![Latency by percentile]({plot})\n");
    }
    write("matrix.md", page)
}

/// Each value once, in order of first appearance.
fn distinct<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut found = Vec::new();
    for value in values {
        if !found.contains(&value) {
            found.push(value);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::Sample;
    use crate::report::Cell;
    use crate::server::DIOD;
    use crate::workload::{Case, Shape, Workload};

    /// Ours does `operations` in the time in which diod does 100.
    fn section(workloads: &[Workload], operations: u64) -> Section {
        let mut report = Report::against(DIOD);
        let round = |operations| Ok(vec![Sample { operations, seconds: 1.0, tail_us: vec![9.0], ..Sample::default() }]);
        for &workload in workloads {
            let case = Case { workload, shape: Shape::Depth1, size: workload.usual_size() };
            report.cells.push(Cell::new(&report, case, vec![round(operations), round(100)]));
        }
        Section { setup: Setup::Directory, report }
    }

    #[test]
    fn merging_keeps_the_latest_of_each_cell_and_refuses_other_settings() {
        let dir = tempfile::tempdir().unwrap();
        let merge = |sections: [Section; 2]| {
            let mut files = Vec::new();
            for (name, section) in ["first", "second"].into_iter().zip(sections) {
                publish(&[section], &dir.path().join(name)).unwrap();
                files.push(dir.path().join(name).join("matrix.json"));
            }
            Merge { files, out: dir.path().into() }.run()
        };
        let first = || section(&[Workload::Getattr, Workload::Create], 370);
        merge([first(), section(&[Workload::Create, Workload::List], 40)]).unwrap();
        for (name, win, loss) in [("matrix.md", "3.70×", "0.40×"), ("ratios.svg", "3.7×", "0.40×")] {
            let text = fs::read_to_string(dir.path().join(name)).unwrap();
            assert_eq!((text.matches(win).count(), text.matches(loss).count()), (1, 2), "{text}");
        }

        let mut longer = first();
        longer.report.seconds = 10.0;
        assert!(merge([first(), longer]).is_err());
    }
}
