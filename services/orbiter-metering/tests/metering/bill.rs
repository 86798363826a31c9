//! What a month's usage costs.

use std::collections::BTreeSet;

use domain::{Code, Role, money::Decimal, time::Tz};
use orbiter_metering::Api;
use proto::{
    baremetal::v1::Node,
    metering::v1::{Meter, PutRateCardRequest, Rate},
};

use crate::{books::*, support::*};

const HEADER: &str = "tenant_id,project_id,node_id,flavor,meter,start,end,quantity,unit_price,\
currency,amount,kind,resource_id,rate_card,entry_id,amends_period,amends_entry_id,description\r\n";

async fn march(api: &Api) -> String {
    export(api, operator(Tz::UTC), "2025-03").await.unwrap()
}

#[tokio::test]
async fn eight_gpus_for_two_hours_at_three_cost_forty_eight_whatever_the_other_rates() {
    let books = Books::open(Tz::UTC, "USD").await;
    let rate = |meter, price| card("list", "2020-01-01", meter, price);
    let others = [rate(Meter::CpuHours, "99").rates, rate(Meter::NodeHours, "999").rates];
    let mut list = rate(Meter::GpuHours, "3");
    list.rates.extend(others.concat());
    put(&books, list).await.unwrap();
    assert_eq!(march(&books).await, HEADER);

    let id = books.hold("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z").await.node_id;
    let row = format!(
        "acme,vision,{id},h100-8,GPU_HOURS,2025-03-10T10:00:00.000Z,2025-03-10T12:00:00.000Z,\
         16.000000000,3,USD,48.00,USAGE,{id},list,,,,Usage: GPU_HOURS h100-8\r\n",
    );
    assert_eq!(march(&books).await, format!("{HEADER}{row}"));
    assert_eq!(lines(&books.close("2025-03").await.unwrap()), ["USAGE 16 GPU_HOURS x 3 = 48.00"]);
}

#[tokio::test]
async fn a_rate_without_a_flavor_prices_the_others_on_a_meter_that_they_have() {
    let books = Books::open(Tz::UTC, "USD").await;
    let any = |meter: Meter, price: &str| Rate {
        meter: meter.into(),
        price: price.into(),
        ..Rate::default()
    };
    let mut list = card("list", "2020-01-01", Meter::NodeHours, "20");
    list.rates.extend([any(Meter::GpuHours, "2"), any(Meter::CpuHours, "0.5")]);
    put(&books, list).await.unwrap();
    let node = |flavor: &str, gpu_count| {
        let node = held("2025-03-10T10:00:00Z", "2025-03-10T11:00:00Z");
        event(&Node { flavor: flavor.into(), gpu_count, ..node })
    };
    deliver(&books, [node("h100-8", 8), node("a100-4", 4), node("cpu-96", 0)]).await;

    let expected = [
        "USAGE 4 GPU_HOURS x 2 = 8.00",
        "USAGE 96 CPU_HOURS x 0.5 = 48.00",
        "USAGE 1 NODE_HOURS x 20 = 20.00",
    ];
    assert_eq!(lines(&books.statement("2025-03").await), expected);
}

#[tokio::test]
async fn a_tenants_own_card_overrides_the_list_for_its_term() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    let deal = PutRateCardRequest {
        tenant_id: TENANT.into(),
        effective_to: "2025-03-10T12:00:00Z".into(),
        ..card("deal", "2025-03-10T11:00:00Z", Meter::GpuHours, "2")
    };
    put(&books, deal).await.unwrap();
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T14:00:00Z").await;

    let statement = books.close("2025-03").await.unwrap();
    assert_eq!(
        lines(&statement),
        ["USAGE 8 GPU_HOURS x 2 = 16.00", "USAGE 24 GPU_HOURS x 3 = 72.00"]
    );
    let pricing = statement.lines[0].pricing.as_ref().unwrap();
    assert_eq!((&*pricing.rate_card, &*pricing.list_unit_price), ("deal", "3"));
}

#[tokio::test]
async fn a_line_is_rounded_once_to_the_currencys_smallest_coin() {
    // Three leases of an hour. Rounded one by one, they would cost 0.00, 0 and 0.000.
    for (currency, price, total) in
        [("USD", "0.004", "0.01"), ("JPY", "0.4", "1"), ("KWD", "0.0004", "0.001")]
    {
        let books = Books::open(Tz::UTC, currency).await;
        let list = card("list", "2020-01-01", Meter::NodeHours, price);
        put(&books, PutRateCardRequest { currency: currency.into(), ..list }).await.unwrap();
        for _ in 0..3 {
            books.hold("2025-03-10T10:00:00Z", "2025-03-10T11:00:00Z").await;
        }
        assert_eq!(books.close("2025-03").await.unwrap().total, total);
        assert_eq!(sum(&books.csv("2025-03").await, "amount"), decimal(total));
    }
}

#[tokio::test]
async fn half_a_coin_is_rounded_from_the_exact_time_and_away_from_zero() {
    // A third of an hour is 0.333333333 as shown, which at this price would fall short of a half.
    let books = Books::priced(Meter::NodeHours, "0.075").await;
    let node = books.hold("2025-03-10T10:00:00Z", "2025-03-10T10:20:00Z").await;
    books.outage(&node, "2025-03-10", "2025-03-11").await.unwrap();

    let amounts = books.close("2025-03").await.unwrap().lines.into_iter().map(|line| line.amount);
    assert_eq!(Vec::from_iter(amounts), ["0.03", "-0.03"]);
}

#[tokio::test]
async fn each_part_of_a_lease_has_its_own_rate() {
    let api = with_account(Default::default()).await;
    let mut other_flavor = card("cpu", "2025-03-10T11:30:00Z", Meter::CpuHours, "9");
    other_flavor.rates[0].flavor = "cpu-32".into();
    let euro = card("euro", "2025-03-10T11:40:00Z", Meter::GpuHours, "9");
    for card in [
        card("first", "2025-03-10T11:00:00Z", Meter::GpuHours, "3"),
        other_flavor,
        PutRateCardRequest { currency: "EUR".into(), ..euro },
        card("second", "2025-03-10T12:00:00Z", Meter::NodeHours, "20.5"),
        card("too-late", "2025-03-10T14:00:00Z", Meter::NodeHours, "99"),
    ] {
        put(&api, card).await.unwrap();
    }
    deliver(&api, [event(&held("2025-03-10T10:00:00Z", "2025-03-10T14:00:00Z"))]).await;

    let rows = columns(&march(&api).await, &["start", "meter", "quantity", "unit_price", "amount"]);
    let expected = [
        "2025-03-10T10:00:00.000Z NODE_HOURS 1.000000000  ",
        "2025-03-10T11:00:00.000Z GPU_HOURS 8.000000000 3 24.00",
        "2025-03-10T12:00:00.000Z NODE_HOURS 2.000000000 20.5 41.00",
    ];
    assert_eq!(rows, expected);
}

#[tokio::test]
async fn a_month_is_the_tenants_own() {
    let api = Books::open(Tz::Asia__Kolkata, "USD").await;
    put(&api, card("list", "2020-01-01", Meter::NodeHours, "10")).await.unwrap();
    deliver(&api, [event(&held("2025-01-31T18:00:00Z", "2025-01-31T19:00:00Z"))]).await;
    for (period, row) in [
        ("2025-01", "2025-01-31T18:00:00.000Z 2025-01-31T18:30:00.000Z 5.00"),
        ("2025-02", "2025-01-31T18:30:00.000Z 2025-01-31T19:00:00.000Z 5.00"),
    ] {
        let csv = export(&api, operator(Tz::Asia__Kolkata), period).await.unwrap();
        assert_eq!(columns(&csv, &["start", "end", "amount"]), [row]);
        assert_eq!(lines(&api.close(period).await.unwrap()), ["USAGE 0.5 NODE_HOURS x 10 = 5.00"]);
    }
}

#[tokio::test]
async fn large_and_tiny_amounts_are_exactly_quantity_times_price() {
    let api = Books::priced(Meter::GpuHours, "2450.123456").await;
    let huge = Node { gpu_count: 1000, ..held("2025-01-01T00:00:00Z", "2025-06-01T00:00:00Z") };
    let brief = held("2025-03-10T10:00:00Z", "2025-03-10T10:00:01Z");
    deliver(&api, [event(&huge), event(&brief)]).await;

    let rows = columns(&march(&api).await, &["quantity", "amount"]);
    assert_eq!(rows, ["744000.000000000 1822891851.264", "0.002222222 5.444718246639232"]);

    let january = &api.close("2025-01").await.unwrap().lines[0];
    assert_eq!(january.pricing.as_ref().unwrap().unrounded_amount, "1822891851.264");
    assert_eq!(january.amount, "1822891851.26");
}

#[tokio::test]
async fn the_present_month_includes_open_leases() {
    let api = Books::priced(Meter::NodeHours, "1").await;
    let node = while_active(&held("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z"));
    deliver(&api, [event(&node)]).await;

    let amounts = columns(&export(&api, operator(Tz::UTC), "").await.unwrap(), &["amount"]);
    assert!(amounts.len() == 1 && amounts[0].parse::<Decimal>().unwrap() > Decimal::ZERO);
    assert_eq!(export(&api, operator(Tz::UTC), "2999-01").await.unwrap(), HEADER);
}

#[tokio::test]
async fn a_long_export_has_each_lease_once_and_only_the_callers() {
    let api = Books::priced(Meter::NodeHours, "1").await;
    let node = || held("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z");
    let own: Vec<_> = (0..2100).map(|_| node()).collect();
    let others =
        [Node { project_id: "speech".into(), ..node() }, Node { tenant_id: "x".into(), ..node() }];
    deliver(&api, own.iter().chain(&others).map(event)).await;

    let seen = async || {
        let csv = export(&api, member(Role::CellViewer, TENANT, "vision"), "2025-03").await;
        columns(&csv.unwrap(), &["node_id"])
    };
    let expected: BTreeSet<_> = own.into_iter().map(|node| node.node_id).collect();
    let expected = Vec::from_iter(expected);
    assert_eq!(seen().await, expected);
    api.close("2025-03").await.unwrap();
    assert_eq!(seen().await, expected);
}

#[tokio::test]
async fn text_cannot_become_a_formula() {
    let api = Books::priced(Meter::NodeHours, "1").await;
    let node = held("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z");
    deliver(&api, [event(&Node { flavor: "=1+1\",=2".into(), ..node })]).await;
    assert_eq!(columns(&march(&api).await, &["flavor", "amount"]), ["'=1+1\",=2 "]);
}

#[tokio::test]
async fn a_bad_period_is_refused() {
    let api = service().await;
    for period in ["2025-13", "2025-3", "2025", "2025-03-01", "-001-01", "March"] {
        let error = export(&api, operator(Tz::UTC), period).await.unwrap_err();
        assert!(error.code == Code::InvalidArgument && error.detail.starts_with("period: "));
    }
}
