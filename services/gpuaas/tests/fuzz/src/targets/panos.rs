//! The answers of PAN-OS's XML API.

use network_manager::parsers::{Answer, Element};
use reqwest::StatusCode;

pub fn accepts(input: &[u8]) -> bool {
    match read(&String::from_utf8_lossy(input)) {
        Ok(response) => {
            // What is written must read back the same, or its drift would be repaired for ever.
            let written =
                response.to_string().replacen("<response", r#"<response status="success""#, 1);
            assert_eq!(read(&written).unwrap(), response);

            let (forth, back) = (response.children().iter(), response.children().iter().rev());
            assert!(
                Element::node("a", forth.cloned())
                    .means_the_same(&Element::node("a", back.cloned()))
            );
            true
        }
        Err(error) => {
            // A tenant sees the detail, so the firewall's own words stay in the cause.
            assert!(error.detail.len() < 100 && domain::chain(&error).len() < 4 << 10, "{error}");
            false
        }
    }
}

fn read(body: &str) -> domain::Result<Element> {
    Answer::read(StatusCode::OK, body)?.accepted("answer")
}
