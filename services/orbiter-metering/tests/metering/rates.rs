use domain::{Code, time::Tz};
use futures::future::join_all;
use proto::metering::v1::{rate_service_server::RateService, *};

use crate::{books::*, support::*};

#[tokio::test]
async fn a_card_is_replaced_by_its_name() {
    let api = service().await;
    let past = |price| card("past", "2020-01-01", Meter::GpuHours, price);
    let stored = put(&api, past("3.00")).await.unwrap();
    assert_eq!(put(&api, past("3.00")).await.unwrap(), stored);

    put(&api, card("future", "2999-01-01", Meter::GpuHours, "5")).await.unwrap();
    let changed = put(&api, card("future", "2998-01-01", Meter::NodeHours, "6")).await.unwrap();

    let list = async |page_token| {
        let request = operator(Tz::UTC).join(ListRateCardsRequest {
            page_size: 1,
            page_token,
            ..Default::default()
        });
        answer(api.list_rate_cards(request).await).unwrap()
    };
    let first = list(String::new()).await;
    let second = list(first.next_page_token).await;
    assert_eq!([first.items, second.items], [[changed], [stored]]);
    assert_eq!(second.next_page_token, "");
}

#[tokio::test]
async fn of_cards_that_price_a_flavor_from_one_instant_only_one_is_taken() {
    let api = service().await;
    let rival = |n| put(&api, card(&format!("card-{n}"), "2020-01-01", Meter::GpuHours, "3"));
    let refusals: Vec<_> =
        join_all((0..6).map(rival)).await.into_iter().filter_map(Result::err).collect();
    assert_eq!(refusals.iter().map(|error| error.code).collect::<Vec<_>>(), [Code::Conflict; 5]);

    let euro = card("euro", "2020-01-01", Meter::GpuHours, "3");
    put(&api, PutRateCardRequest { currency: "eur".into(), ..euro }).await.unwrap();
}

#[tokio::test]
async fn a_bad_card_names_its_field() {
    let api = service().await;
    let priced = |price| card("list", "2020-01-01", Meter::GpuHours, price);
    let twice = [priced("1").rates, priced("2").rates].concat();
    let prices = ["", "-1", "1e3", "1_000", "NaN", "0.0000000001", "1000000000"];
    let cases = prices.map(|price| (priced(price), "rates[0].price")).into_iter().chain([
        (card("a b", "2020-01-01", Meter::GpuHours, "1"), "name"),
        (card("list", "soon", Meter::GpuHours, "1"), "effective_from"),
        (card("list", "2020-01-01", Meter::Unspecified, "1"), "rates[0].meter"),
        (PutRateCardRequest { currency: "DOGE".into(), ..priced("1") }, "currency"),
        (PutRateCardRequest { rates: Vec::new(), ..priced("1") }, "rates"),
        (PutRateCardRequest { rates: twice, ..priced("1") }, "rates[1].flavor"),
        (PutRateCardRequest { effective_to: "2019-01-01".into(), ..priced("1") }, "effective_to"),
        (card("list", "2020-01-01", Meter::SlurmGpuHours, "1"), "rates[0].meter"),
        (card("list", "2020-01-01", Meter::IbTb, "1"), "rates[0].flavor"),
    ]);
    for (card, field) in cases {
        let error = put(&api, card).await.unwrap_err();
        assert_eq!(error.code, Code::InvalidArgument);
        assert!(error.detail.starts_with(&format!("{field}: ")), "{error}");
    }
}

fn until(effective_to: &str, card: PutRateCardRequest) -> PutRateCardRequest {
    PutRateCardRequest { effective_to: effective_to.into(), ..card }
}

fn own(card: PutRateCardRequest) -> PutRateCardRequest {
    PutRateCardRequest { tenant_id: TENANT.into(), ..card }
}

#[tokio::test]
async fn versions_must_not_overlap() {
    let books = Books::open(Tz::UTC, "USD").await;
    let version = |name, from| card(name, from, Meter::GpuHours, "3");
    put(&books, until("2025-07-01", version("spring", "2025-03-01"))).await.unwrap();

    for overlapping in [
        version("inside", "2025-06-30"),
        until("2025-03-02", version("into", "2025-01-01")),
        until("2026-01-01", version("around", "2025-01-01")),
        card("other-meter", "2025-04-01", Meter::NodeHours, "20"),
    ] {
        assert_refused(put(&books, overlapping).await, Code::Conflict, "overlaps rate card spring");
    }
    put(&books, until("2025-03-01", version("before", "2025-01-01"))).await.unwrap();
    put(&books, version("after", "2025-07-01")).await.unwrap();
    put(&books, own(version("deal", "2025-04-01"))).await.unwrap();
}

#[tokio::test]
async fn no_rate_changes_inside_a_closed_month() {
    let books = Books::open(Tz::Asia__Kolkata, "USD").await;
    books.begin("2025-03").await;
    books.close("2025-03").await.unwrap();
    let version = |from| card("new", from, Meter::GpuHours, "3");

    for card in [version("2025-03-31T18:29:59Z"), own(version("2025-03-31")), version("2020-01-01")]
    {
        assert_refused(
            put(&books, card).await,
            Code::Conflict,
            "2025-03 is closed for tenant acme",
        );
    }
    put(&books, version("2025-03-31T18:30:00Z")).await.unwrap();
    let unrelated = card("euro", "2020-01-01", Meter::GpuHours, "3");
    put(&books, PutRateCardRequest { currency: "EUR".into(), ..unrelated }).await.unwrap();
}

#[tokio::test]
async fn a_mistyped_card_can_be_mended_until_a_month_is_closed_by_it() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T11:00:00Z").await;
    let deal = |price| own(card("deal", "2025-03-01", Meter::GpuHours, price));
    let delete = async |name: &str| {
        answer(books.delete_rate_card(books.ask(DeleteRateCardRequest { name: name.into() })).await)
    };
    put(&books, deal("250")).await.unwrap();
    delete("deal").await.unwrap();
    assert_refused(delete("deal").await, Code::NotFound, "deal");
    assert_eq!(books.statement("2025-03").await.total, "24.00");
    put(&books, deal("250")).await.unwrap();
    put(&books, deal("2.50")).await.unwrap();
    assert_eq!(books.close("2025-03").await.unwrap().total, "20.00");

    let moved = own(card("deal", "2025-05-01", Meter::GpuHours, "2.50"));
    for change in [deal("2"), until("2025-03-31", deal("2.50")), moved] {
        assert_refused(put(&books, change).await, Code::Conflict, "2025-03 is closed");
    }
    assert_refused(delete("deal").await, Code::Conflict, "2025-03 is closed");
    put(&books, deal("2.50")).await.unwrap();
    put(&books, until("2025-04-01", deal("2.50"))).await.unwrap();
}

#[tokio::test]
async fn a_card_that_late_usage_has_borrowed_stays() {
    let books = Books::open(Tz::UTC, "USD").await;
    books.begin("2025-03").await;
    books.close("2025-03").await.unwrap();
    let next = |price| card("next", "2025-05-01", Meter::GpuHours, price);
    put(&books, next("3")).await.unwrap();
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T11:00:00Z").await;
    assert_eq!(books.close("2025-04").await.unwrap().total, "24.00");

    assert_refused(put(&books, next("4")).await, Code::Conflict, "entries by rate card next");
}

#[tokio::test]
async fn no_cpu_rate_undercuts_a_gpu_rate() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z").await;
    let cpus = |name| card(name, "2025-01-01", Meter::CpuHours, "0.01");
    let mut of_any_flavor = own(cpus("any"));
    of_any_flavor.rates[0].flavor.clear();

    for card in [cpus("later"), own(cpus("deal")), of_any_flavor] {
        put(&books, card).await.unwrap();
        assert_eq!(books.statement("2025-03").await.total, "48.00");
    }
}

#[tokio::test]
async fn the_standing_card_applies_again_after_a_promotion() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    let promotion = card("promotion", "2025-03-01", Meter::GpuHours, "1");
    put(&books, until("2025-03-08", promotion)).await.unwrap();
    books.hold("2025-03-07T23:00:00Z", "2025-03-08T01:00:00Z").await;
    assert_eq!(books.close("2025-03").await.unwrap().total, "32.00");
}

#[tokio::test]
async fn a_mistyped_year_makes_no_statements() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    let commitments = vec![Commitment { flavor: "h100-8".into(), nodes: 1, price: "1".into() }];
    let contract = own(until("2027-01-01", card("contract", "1926-01-01", Meter::GpuHours, "3")));
    let refusal = put(&books, PutRateCardRequest { commitments, ..contract }).await;
    assert_refused(refusal, Code::InvalidArgument, "effective_from: must not be before 2020");

    assert_refused(books.close("0026-11").await, Code::Conflict, "no activity");
    books.begin("2025-03").await;
    assert_refused(books.close("2024-03").await, Code::Conflict, "no activity");
    assert_eq!(books.statements().await, []);
}

#[tokio::test]
async fn a_tenant_sees_the_prices_that_apply_to_it() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    put(&books, card("dearer", "2025-01-01", Meter::GpuHours, "4")).await.unwrap();
    let deal = || own(until("2025-04-01", card("deal", "2025-03-01", Meter::NodeHours, "20")));
    let foreign = PutRateCardRequest { currency: "EUR".into(), ..deal() };
    assert_refused(put(&books, foreign).await, Code::InvalidArgument, "is billed in USD");
    put(&books, deal()).await.unwrap();

    for (at, expected) in
        [("2019-01-01", ""), ("2024-12-31", "list"), ("2025-03-01", "deal"), ("", "dearer")]
    {
        let request = books.ask(GetPricesRequest { tenant_id: TENANT.into(), at: at.into() });
        let cards = answer(books.get_prices(request).await).unwrap().cards;
        assert_eq!(String::from_iter(cards.into_iter().map(|card| card.name)), expected, "at {at}");
    }
}
