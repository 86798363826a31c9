//! The three files say the same as the statement.

use domain::{Code, Role};
use futures::TryStreamExt;
use proto::metering::v1::{usage_service_server::UsageService, *};
use serde_json::Value;

use crate::{april::eventful_april, books::*, support::*};

#[tokio::test]
async fn each_file_adds_up_to_the_statement() {
    let books = eventful_april().await;
    let total = decimal(&books.close("2025-04").await.unwrap().total);
    let (csv, focus) = (books.csv("2025-04").await, books.focus("2025-04").await);
    assert_eq!([sum(&csv, "amount"), sum(&focus, "BilledCost")], [total; 2]);

    let mut kinds = columns(&csv, &["kind"]);
    kinds.sort();
    kinds.dedup();
    assert_eq!(kinds, ["CORRECTION", "OUTAGE_CREDIT", "ROUNDING", "UNUSED_COMMITMENT", "USAGE"]);
    for row in rows(&csv).iter().filter(|row| !row["quantity"].is_empty()) {
        assert_eq!(
            decimal(&row["quantity"]) * decimal(&row["unit_price"]),
            decimal(&row["amount"])
        );
    }
    for row in rows(&focus) {
        assert_eq!(row["InvoiceId"], "acme-2025-04");
        assert_eq!(
            row["ChargeClass"] == "Correction",
            row["x_AmendsPeriod"] == "2025-03",
            "{row:?}"
        );
        // The FOCUS validator checks neither of these.
        assert!(["Usage", "Credit", "Adjustment"].contains(&&*row["ChargeCategory"]), "{row:?}");
        if !row["PricingQuantity"].is_empty() {
            let cost = |price| decimal(&row["PricingQuantity"]) * decimal(&row[price]);
            assert_eq!(cost("ListUnitPrice"), decimal(&row["ListCost"]));
            assert_eq!(cost("ContractedUnitPrice"), decimal(&row["ContractedCost"]));
        }
    }
}

#[tokio::test]
async fn json_has_the_same_rows_with_their_text_unaltered() {
    let books = eventful_april().await;
    let request = ExportJsonRequest {
        tenant_id: TENANT.into(),
        period: "2025-04".into(),
        ..Default::default()
    };
    let download = answer(books.export_json(books.ask(request)).await).unwrap();
    let bytes = download.map_ok(|chunk| chunk.data).try_concat().await.unwrap();
    let json: Value = serde_json::from_slice(&bytes).unwrap();
    let (items, csv) = (json["items"].as_array().unwrap(), books.csv("2025-04").await);

    let amounts = items.iter().map(|item| item["amount"].as_str().unwrap());
    assert_eq!(Vec::from_iter(amounts), columns(&csv, &["amount"]));
    assert_eq!((&json["state"], &json["currency"]), (&"OPEN".into(), &"USD".into()));
    assert!(items.iter().any(|item| item["labels"]["team"] == "=SUM(A1),\"x\"\n"));
    assert!(items.iter().any(|item| item["description"] == "@finance, \"goodwill\""));
    let described = columns(&csv, &["amount", "description"]);
    assert!(described.contains(&"-12.50 '@finance, \"goodwill\"".into()), "{described:?}");
}

#[tokio::test]
async fn a_project_exports_only_its_own_rows() {
    let books = eventful_april().await;
    let seen = async || {
        let csv = export(&books, member(Role::CellViewer, TENANT, "speech"), "2025-04").await;
        let mut projects = columns(&csv.unwrap(), &["project_id"]);
        projects.dedup();
        projects
    };
    assert_eq!(seen().await, ["speech"]);
    books.close("2025-04").await.unwrap();
    assert_eq!(seen().await, ["speech"]);
}

#[tokio::test]
async fn another_version_of_focus_is_refused() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    let request = ExportFocusRequest {
        tenant_id: TENANT.into(),
        version: "1.4".into(),
        ..Default::default()
    };
    let refusal = answer(books.export_focus(books.ask(request)).await).map(drop);
    assert_refused(refusal, Code::InvalidArgument, "version: must be 1.2");
}

#[tokio::test]
async fn spend_is_split_at_the_tenants_midnight_and_adds_up_to_the_statement() {
    let spend = async |books: &Books, period: &str| {
        let request = GetSpendRequest {
            tenant_id: TENANT.into(),
            period: period.into(),
            ..Default::default()
        };
        answer(books.get_spend(books.ask(request)).await).unwrap()
    };
    let books = Books::open(domain::time::Tz::Europe__Berlin, "USD").await;
    put(&books, card("list", "2020-01-01", Meter::NodeHours, "10")).await.unwrap();
    // From 21:00 on the 29th until 01:00 on the 31st, across a day of 23 hours.
    books.hold("2025-03-29T20:00:00Z", "2025-03-30T23:00:00Z").await;
    let march = spend(&books, "2025-03").await;
    assert_eq!((&*march.total, &*march.days[28]), ("270.00", "2025-03-29"));
    assert_eq!(march.projects[0].amounts[27..], ["0.00", "30.00", "230.00", "10.00"]);
    assert_eq!(march.projects[0].undated, "0.00");

    let books = eventful_april().await;
    let total = books.close("2025-04").await.unwrap().total;
    let april = spend(&books, "2025-04").await;
    assert_eq!(april.total, total);
    // The last is an hour of March at 23.99 and 0.62 of its traffic, less the refund, and rounding.
    let undated = Vec::from_iter(april.projects.iter().map(|project| &*project.undated));
    assert_eq!(undated, ["0.23", "0.00", "12.12"], "{april:?}");
}
