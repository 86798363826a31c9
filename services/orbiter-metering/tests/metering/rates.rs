use domain::Code;
use futures::future::join_all;
use proto::metering::v1::{rate_service_server::RateService, *};
use tonic::Request;

use crate::support::*;

#[tokio::test]
async fn only_a_card_that_has_not_taken_effect_can_change() {
    let api = service().await;
    let past = |price| card("past", "2020-01-01", Meter::GpuHours, price);
    let stored = put(&api, past("3.00")).await.unwrap();
    assert_eq!(put(&api, past("3.00")).await.unwrap(), stored);
    assert_eq!(put(&api, past("4.00")).await.unwrap_err().code, Code::Conflict);

    put(&api, card("future", "2999-01-01", Meter::GpuHours, "5")).await.unwrap();
    let changed = put(&api, card("future", "2998-01-01", Meter::NodeHours, "6")).await.unwrap();

    let list = async |page_token| {
        let request = Request::new(ListRateCardsRequest { page_size: 1, page_token });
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
    ]);
    for (card, field) in cases {
        let error = put(&api, card).await.unwrap_err();
        assert_eq!(error.code, Code::InvalidArgument);
        assert!(error.detail.starts_with(&format!("{field}: ")), "{error}");
    }
}
