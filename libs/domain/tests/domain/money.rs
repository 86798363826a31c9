use domain::money::Currency;

#[test]
fn a_currency_knows_its_smallest_coin() {
    for (text, code, places) in [("usd", "USD", 2), ("JPY", "JPY", 0), ("Kwd", "KWD", 3)] {
        let currency: Currency = text.parse().unwrap();
        assert_eq!((currency.code(), currency.places()), (code, places));
    }
    for text in ["", "US", "ZZZ", "dollars", "€"] {
        assert!(text.parse::<Currency>().is_err(), "{text:?}");
    }
}
