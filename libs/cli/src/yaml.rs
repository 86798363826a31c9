//! A YAML or JSON file that a person wrote, whose mistakes are shown where they stand.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_saphyr::{Location, UserMessageFormatter};

use crate::{
    failure::{Exit, Failure},
    saved,
};

pub struct Document {
    path: PathBuf,
    pub text: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        Self::decode(path, &saved::given(path, saved::bytes)?)
    }

    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        let document = Self { path: path.to_owned(), text: saved::decode(bytes) };
        let is_damaged = |line: &str| line.contains([char::REPLACEMENT_CHARACTER, '\0']);
        match document.text.lines().position(is_damaged) {
            None => Ok(document),
            Some(index) => {
                let cause = format!("{}: this is not UTF-8", document.place_of(index as u64 + 1));
                Err(Exit::BadInput.because(cause).next("save the file as UTF-8").into())
            }
        }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let options = serde_saphyr::options! {
            // Aliases included.
            budget: serde_saphyr::budget! { max_total_scalar_bytes: 16 << 20 },
            with_snippet: false,
        };
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| {
            let said = error.render_with_formatter(&UserMessageFormatter);
            let at = error.location().map_or(0, |at| at.line());
            match said.rsplit_once(" at line ").map_or(&*said, |(what, _)| what) {
                // The parser names the line of the value that the tab follows.
                said if said.ends_with("found a tab") => {
                    let mut lines = (1..).zip(self.text.lines());
                    let tabbed = lines.find(|&(number, line)| {
                        number >= at && line.trim_start_matches(' ').starts_with('\t')
                    });
                    self.mistake_in(
                        tabbed.map_or(at, |(number, _)| number),
                        "indent with spaces, not tabs",
                    )
                }
                "invalid u32" => self.mistake_in(at, "expected a whole number"),
                "expected mapping start" => self.mistake_in(at, "expected `key: value`"),
                "expected sequence start" => self.mistake_in(at, "expected a list, or [] for none"),
                "unexpected end of file" => self.mistake_in(at, "the file is empty, or cut short"),
                said => self.mistake_in(at, said),
            }
        })
    }

    /// A path that the file names, which starts from the file's own folder.
    pub fn beside(&self, path: &str) -> PathBuf {
        let at_home =
            path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        at_home.unwrap_or_else(|| self.path.with_file_name(path))
    }

    /// Such as `training.yaml:12`.
    pub fn place(&self, at: Location) -> String {
        self.place_of(at.line())
    }

    pub fn mistake(&self, at: Location, what: impl Display) -> Failure {
        self.mistake_in(at.line(), what)
    }

    /// Line 0 is one that is not known.
    fn place_of(&self, line: u64) -> String {
        let name = if self.path == Path::new("-") { Path::new("stdin") } else { &self.path };
        if line == 0 { name.display().to_string() } else { format!("{}:{line}", name.display()) }
    }

    fn mistake_in(&self, number: u64, what: impl Display) -> Failure {
        let mut cause = format!("{}: {what:#}", self.place_of(number));
        if let Some((_, line)) = (1..).zip(self.text.lines()).find(|&(it, _)| it == number) {
            // It comes with text that was copied from a web page, and looks like any space.
            cause +=
                &format!("\n{number:>5} | {:.120}", line.replace('\u{a0}', "<no-break space>"));
        }
        Exit::BadInput.because(cause)
    }
}
