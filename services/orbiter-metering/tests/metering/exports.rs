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
