use domain::{Code, time::Tz};
use orbiter_metering::{ActivityApi, PrometheusConfig, Rollup};
use proto::metering::v1::{activity_service_server::ActivityService, *};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::suite::site::{config, time};
use crate::support::{TENANT, answer, operator, service};

#[tokio::test]
async fn without_prometheus_each_route_says_that_measuring_is_off() {
    let api = ActivityApi::new(&service().await, None).unwrap();
    let (call, tenant_id) = (|| operator(Tz::UTC), || TENANT.to_owned());
    let measured = ListMeasuredUseRequest { tenant_id: tenant_id(), ..Default::default() };
    let report = ListDiscrepanciesRequest { tenant_id: tenant_id(), ..Default::default() };
    let metrics = GetGpuMetricsRequest { tenant_id: tenant_id(), ..Default::default() };
    for error in [
        answer(api.list_measured_use(call().join(measured)).await).unwrap_err(),
        answer(api.list_discrepancies(call().join(report)).await).unwrap_err(),
        answer(api.get_gpu_metrics(call().join(metrics)).await).unwrap_err(),
    ] {
        assert_eq!(error.code, Code::Conflict);
        assert!(error.detail.contains("measuring is off"), "{error}");
    }
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let api = service().await;
    let port = devstack::ports::pick().unwrap();
    let good = || config(&format!("http://127.0.0.1:{}", port.number()));
    let (never, ages) = (std::time::Duration::ZERO, std::time::Duration::MAX);
    for (key, bad) in [
        ("url", config(&format!("http://me:secret@127.0.0.1:{}", port.number()))),
        ("token", PrometheusConfig { token: Some("two\nlines".into()), ..good() }),
        ("ca_file", PrometheusConfig { ca_file: Some("missing.pem".into()), ..good() }),
        ("roll_up_every", PrometheusConfig { roll_up_every: never, ..good() }),
        ("backfill", PrometheusConfig { backfill: ages, ..good() }),
    ] {
        let error = Rollup::new(&api, &bad).err().unwrap().to_string();
        assert!(error.contains(&format!("`prometheus.{key}`")), "{error}");
    }
}

#[tokio::test]
async fn the_token_and_the_path_are_sent_and_a_partial_answer_is_not_believed() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/select/0/prometheus", listener.local_addr().unwrap());
    let config = PrometheusConfig { token: Some("s3cret".into()), ..config(&url) };
    let rollup = Rollup::new(&service().await, &config).unwrap();
    let serve = async {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(stream.read_line(&mut head).await.unwrap() > 0);
        }
        let body = r#"{"status": "success", "isPartial": true, "data": []}"#;
        let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        stream.write_all(reply.as_bytes()).await.unwrap();
        head
    };

    let (head, passed) = tokio::join!(serve, rollup.pass(time("10:00")));
    assert!(head.starts_with("GET /select/0/prometheus/api/v1/"), "{head}");
    assert!(head.contains("authorization: Bearer s3cret\r\n"), "{head}");
    assert!(passed.unwrap_err().detail.contains("only part"));
}
