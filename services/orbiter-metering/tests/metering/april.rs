//! A month for the exports. The interop suite gives it to the FOCUS validator.

use proto::{baremetal::v1::Node, events::v1::measurement::Amount, metering::v1::*};

use super::{books::Books, support::*};

/// March is closed. April has a row of every kind: usage, a commitment, a credit, late usage of
/// nodes, storage and traffic, and a correction.
pub async fn eventful_april() -> Books {
    let books = Books::priced(Meter::GpuHours, "2.999").await;
    let rate = |meter: Meter, price: &str| Rate {
        meter: meter.into(),
        price: price.into(),
        ..Rate::default()
    };
    let contract = PutRateCardRequest {
        tenant_id: TENANT.into(),
        effective_to: "2025-04-02".into(),
        commitments: vec![Commitment { flavor: "h100-8".into(), nodes: 2, price: "15".into() }],
        ..card("contract", "2025-04-01", Meter::GpuHours, "2.5")
    };
    let rates = vec![rate(Meter::StorageGbHours, "0.0001"), rate(Meter::IbTb, "0.5")];
    let extras = PutRateCardRequest { rates, ..card("extras", "2020-01-01", Meter::IbTb, "") };
    put(&books, contract).await.unwrap();
    put(&books, extras).await.unwrap();
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z").await;
    let march = books.close("2025-03").await.unwrap();

    let labels = [("team".into(), "=SUM(A1),\"x\"\n".into())].into();
    let node = Node { labels, ..held("2025-03-31T23:00:00.123Z", "2025-04-02T07:11:13.017Z") };
    let speech = Node {
        project_id: "speech".into(),
        ..held("2025-04-01T10:00:00Z", "2025-04-01T10:00:00.001Z")
    };
    let stored = measured("", "10", "13", Amount::StoredBytes(777 << 30));
    let sent = measured("vision", "10", "13", Amount::InfinibandBytes(1_234_567_890_123));
    deliver(&books, [event(&node), event(&speech), stored, sent]).await;
    books.outage(&node, "2025-04-02T01:00:00Z", "2025-04-02T01:07:00Z").await.unwrap();
    books.amend(&march.lines[0], "-12.5", "@finance, \"goodwill\"").await.unwrap();
    books
}
