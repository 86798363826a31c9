use domain::{
    Code,
    time::{self, Tz},
};

fn read(text: &str, zone: Tz) -> String {
    format!("{:?}", time::parse("from", text, zone).unwrap())
}

#[test]
fn every_spelling_of_an_instant_reads_the_same() {
    for text in [
        "2026-02-28T18:30:00Z",
        "2026-03-01T00:00:00+05:30",
        "2026-03-01T00:00:00 05:30",
        "2026-02-28T10:30:00-08:00",
        "2026-03-01",
        "1772303400",
    ] {
        assert_eq!(read(text, Tz::Asia__Kolkata), "2026-02-28T18:30:00Z", "{text}");
    }
}

#[test]
fn a_day_starts_at_its_first_instant_when_the_clocks_change() {
    // Midnight was skipped in São Paulo that day, and came twice in Havana on the other.
    assert_eq!(read("2018-11-04", Tz::America__Sao_Paulo), "2018-11-04T03:00:00Z");
    assert_eq!(read("2023-11-05", Tz::America__Havana), "2023-11-05T04:00:00Z");
}

#[test]
fn what_is_not_a_time_is_refused_by_field() {
    for text in [
        "",
        "yesterday",
        "2026-02-30",
        "2026-03",
        "2026-03-01T00:00:00",
        "1772303400000",
        "9223372036854775807",
        "+262142-12-31",
    ] {
        let error = time::parse("from", text, Tz::America__Los_Angeles).unwrap_err();
        assert!(
            error.code == Code::InvalidArgument && error.detail.starts_with("from: "),
            "{text}"
        );
    }
}

#[test]
fn a_zone_goes_by_its_iana_name() {
    assert_eq!(time::parse_zone("timezone", "Asia/Kolkata").unwrap(), Tz::Asia__Kolkata);
    assert!(time::parse_zone("timezone", "+05:30").unwrap_err().detail.starts_with("timezone: "));
}
