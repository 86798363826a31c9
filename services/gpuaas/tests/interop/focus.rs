//! The FinOps Foundation's validator, on the FOCUS export.

#[path = "../../../orbiter-metering/tests/metering/april.rs"]
mod april;
// The metering tests use the rest of it.
#[allow(dead_code)]
#[path = "../../../orbiter-metering/tests/metering/books.rs"]
mod books;

use std::{fs, os::unix::fs::symlink};

use crate::{support, tools};

/// What the export has of the features that FOCUS makes conditional.
const FEATURES: &str = "ACCOUNT_NAMING_SUPPORTED,MULTIPLE_PRICING_CATEGORIES_SUPPORTED,\
    NEGOTIATED_PRICING_SUPPORTED,PUBLIC_PRICE_LIST_SUPPORTED,USAGE_MEASUREMENT_SUPPORTED,\
    UNIT_PRICING_SUPPORTED,SUB_ACCOUNT_SUPPORTED,BILLING_BASED_ON_PROVISIONED_RESOURCES_SUPPORTED,\
    RESOURCE_TYPE_ASSIGNMENT_SUPPORTED,TAGGING_SUPPORTED";

/// The rules that fail. The validator's exit code says nothing, so this reads its report.
async fn failures(export: &str) -> Vec<String> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("export.csv"), export).unwrap();
    // It looks for its list of currencies below the working directory.
    let mut versions = fs::read_dir(tools::in_repository(".ci/tools/focus/lib")).unwrap();
    let package = versions.next().unwrap().unwrap().path().join("site-packages/focus_validator");
    symlink(package, dir.path().join("focus_validator")).unwrap();

    let mut validator = tools::command("focus-validator");
    validator.current_dir(&dir).args(["--data-file=export.csv", "--validate-version=1.2"]);
    validator.args(["--block-download", "--show-violations", "--applicability-criteria", FEATURES]);
    let report = tools::run(&mut validator).await.succeeded();
    assert!(report.matches(": PASS").count() > 200, "{report}");
    let failed = report.lines().filter_map(|line| line.split_once(": FAIL"));
    failed.map(|(rule, _)| rule.trim_start_matches(['❌', ' ']).to_owned()).collect()
}

#[tokio::test]
async fn it_accepts_an_open_month_and_a_closed_one() {
    let books = april::eventful_april().await;
    let open = books.focus("2025-04").await;
    books.close("2025-04").await.unwrap();
    let closed = books.focus("2025-04").await;
    // Rule 003 wants either 004 (no row has an InvoiceId) or 005 (all do). The report lists both, so
    // one of them fails for any file.
    assert_eq!(failures(&closed).await, ["InvoiceId-C-004-C"]);
    assert_eq!(failures(&open).await, ["InvoiceId-C-005-C"]);

    // This shows that the validator reads the rows.
    let spoilt = failures(&closed.replace(",USD,", ",XXY,")).await;
    assert!(spoilt.iter().any(|rule| rule.contains("BillingCurrency")), "{spoilt:?}");
}
