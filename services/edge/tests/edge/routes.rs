use edge::{Lookup, Routes};
use http::Method;
use proto::Rpc;

fn found(method: Method, path: &str) -> Option<String> {
    match Routes::from_contract().unwrap().find(&method, path) {
        Lookup::Found(route, parameters) => Some(format!("{} {parameters:?}", route.template)),
        Lookup::WrongMethod(_) | Lookup::Unknown => None,
    }
}

#[test]
fn every_route_is_reachable() {
    for route in Routes::from_contract().unwrap().iter() {
        let found = found(route.method.clone(), &route.template.replace(['{', '}'], "-")).unwrap();
        assert!(found.starts_with(&format!("{} ", route.template)), "{found}");
    }
}

#[test]
fn a_literal_beats_a_parameter() {
    assert_eq!(
        found(Method::GET, "/api/baremetal-manager/machines/status").unwrap(),
        r#"/api/baremetal-manager/machines/{machine_id} [("machine_id", "status")]"#
    );
    assert_eq!(
        found(Method::HEAD, "/api/baremetal-manager/n%2F1/status").unwrap(),
        r#"/api/baremetal-manager/{node_id}/status [("node_id", "n/1")]"#
    );
}

#[test]
fn empty_segments_and_grpc_paths_match_nothing() {
    assert_eq!(found(Method::GET, "/api/tenants/"), None);
    assert_eq!(found(Method::POST, "/gpuaas.auth.v1.PassportService/ExchangeToken"), None);
}

#[test]
fn a_binding_that_cannot_work_stops_start_up() {
    let rpc = Rpc::all().unwrap().into_iter().find(|rpc| rpc.path.ends_with("/GetNode")).unwrap();
    let problem = |rpcs| format!("{:#}", Routes::new(rpcs).unwrap_err());
    assert!(problem(vec![rpc.clone(), rpc.clone()]).contains("declared twice"));

    let mut misnamed = rpc;
    misnamed.http.as_mut().unwrap().template = "/nodes/{id}".into();
    assert!(problem(vec![misnamed]).contains("no field id"));
}
