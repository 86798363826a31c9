use domain::{CorrelationId, FlavorName, Identity, NodeId, PortGuid, Service, TenantId};

#[test]
fn a_portals_id_keeps_its_letter_case() {
    for text in ["a", "7", "Acme-Corp_2.eu", &"x".repeat(64)] {
        assert_eq!(text.parse::<TenantId>().unwrap().as_str(), text);
    }
}

#[test]
fn an_id_that_is_unsafe_in_a_path_or_a_shell_is_refused() {
    let long = "x".repeat(65);
    for text in ["", ".", "..", "-rf", "_a", "a/b", "a b", "a\n", "a\0", "a;b", "$a", "é", &long] {
        assert!(text.parse::<TenantId>().is_err(), "{text:?}");
        assert!(serde_json::from_value::<TenantId>(text.into()).is_err(), "{text:?} in JSON");
    }
}

#[test]
fn a_refusal_quotes_little_and_on_one_line() {
    let message = "é\n".repeat(5000).parse::<TenantId>().unwrap_err().to_string();
    assert!(message.len() < 300 && !message.contains('\n'), "{message}");
    assert!(message.contains("1 to 64 letters"), "{message}");
}

#[test]
fn spellings_of_one_id_are_made_equal() {
    assert_eq!("H100-8".parse::<FlavorName>().unwrap().as_str(), "h100-8");
    for text in ["0x0002C90300AB12CD", "0002:c903:00ab:12cd", "0002c90300ab12cd"] {
        assert_eq!(text.parse::<PortGuid>().unwrap().as_str(), "0002c90300ab12cd");
    }
}

#[test]
fn each_kind_of_id_has_its_own_shape() {
    assert!("node/1".parse::<NodeId>().is_err());
    assert!("0002c90300ab12c".parse::<PortGuid>().is_err());
    assert!("0002c90300ab12cg".parse::<PortGuid>().is_err());
    assert!("order 7/retry".parse::<CorrelationId>().is_ok());
    for text in ["", "a\r\nb", &"x".repeat(129)] {
        assert!(text.parse::<CorrelationId>().is_err(), "{text:?}");
    }
}

#[test]
fn generated_ids_sort_by_age() {
    let ids: Vec<_> = (0..1000).map(|_| NodeId::generate()).collect();
    assert!(ids.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn an_identity_is_read_back_from_its_own_uri_only() {
    let services = Service::ALL.iter().copied().map(Identity::Service);
    for identity in services.chain([Identity::Portal, Identity::Node(NodeId::generate())]) {
        assert_eq!(Identity::from_uri(&identity.to_string()), Some(identity));
    }
    for uri in [
        "spiffe://other/service/edge",
        "spiffe://gpuaas.other/service/edge",
        "spiffe://gpuaas/service/edge/more",
        "spiffe://gpuaas/node/../service/edge",
        "spiffe://gpuaas/portal/",
    ] {
        assert_eq!(Identity::from_uri(uri), None, "{uri}");
    }
}
