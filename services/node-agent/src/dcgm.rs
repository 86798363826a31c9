//! `dcgmi diag`, of DCGM 3 and 4.

use std::io;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::program;

#[derive(Deserialize)]
struct Report {
    #[serde(rename = "DCGM Diagnostic", alias = "DCGM GPU Diagnostic")]
    run: Run,
}

#[derive(Deserialize)]
struct Run {
    runtime_error: Option<String>,
    #[serde(default)]
    test_categories: Vec<Category>,
}

#[derive(Deserialize)]
struct Category {
    tests: Vec<Test>,
}

#[derive(Deserialize)]
struct Test {
    name: String,
    #[serde(default)]
    results: Vec<Outcome>,
}

#[derive(Deserialize)]
struct Outcome {
    status: String,
    /// A number or a text, by version.
    #[serde(alias = "gpu_id", alias = "gpu_ids")]
    entity_id: Option<Value>,
    #[serde(default)]
    warnings: Value,
}

/// What failed. The exit status alone is not enough: a run that skips every test succeeds.
pub async fn diagnose(level: u8) -> io::Result<Vec<String>> {
    let limit = Duration::from_mins(if level < 4 { 60 } else { 180 });
    let output = program::output("dcgmi", &["diag", "-r", &level.to_string(), "-j"], limit).await?;
    let failures =
        serde_json::from_slice(&output.stdout).map(|report: Report| report.run.failures());
    match failures {
        Ok(failures) if output.status.success() || !failures.is_empty() => Ok(failures),
        _ => Err(program::failure("dcgmi", &output)),
    }
}

impl Run {
    fn failures(self) -> Vec<String> {
        let tests = self.test_categories.iter().flat_map(|category| &category.tests);
        let outcomes =
            tests.flat_map(|test| test.results.iter().map(|outcome| (&test.name, outcome)));
        let failed = outcomes.clone().filter(|(_, outcome)| outcome.status == "Fail");
        let mut failures: Vec<_> = failed.map(|(test, outcome)| outcome.describe(test)).collect();
        failures.extend(self.runtime_error.clone());
        if failures.is_empty() && !outcomes.into_iter().any(|(_, outcome)| outcome.status == "Pass")
        {
            failures.push("dcgmi diag passed no test".into());
        }
        failures
    }
}

impl Outcome {
    fn describe(&self, test: &str) -> String {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let gpu =
            self.entity_id.as_ref().map(|id| format!(" on GPU {}", plain(id))).unwrap_or_default();
        let warning = self
            .warnings
            .pointer("/0/warning")
            .or(self.warnings.is_string().then_some(&self.warnings));
        format!(
            "{test} failed{gpu}{}",
            warning.map(|it| format!(": {}", plain(it))).unwrap_or_default()
        )
    }
}
