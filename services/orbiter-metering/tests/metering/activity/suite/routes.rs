//! Scope, paging and refusals.

use domain::{Code, Result, Role, time::Tz};
use mesh::UserCall;
use proto::{
    baremetal::v1::Node,
    metering::v1::{activity_service_server::ActivityService, *},
};

use super::{
    series::scrapes,
    site::{Site, clock, lease, measured_request, metrics_request, report_request, rfc3339},
    support::{TENANT, answer, member, operator},
};

/// The machines that each route shows.
async fn shown(
    site: &Site,
    call: impl Fn() -> UserCall,
    project: &str,
) -> [Result<Vec<String>>; 3] {
    let (api, project_id) = (&site.activity, || project.to_owned());
    let measured = ListMeasuredUseRequest { project_id: project_id(), ..measured_request() };
    let report = ListDiscrepanciesRequest { project_id: project_id(), ..report_request() };
    let metrics =
        GetGpuMetricsRequest { project_id: project_id(), ..metrics_request("10:00", "11:00", "") };
    [
        answer(api.list_measured_use(call().join(measured)).await)
            .map(|page| page.items.into_iter().map(|it| it.machine_id).collect()),
        answer(api.list_discrepancies(call().join(report)).await)
            .map(|page| page.items.into_iter().map(|it| it.machine_id).collect()),
        answer(api.get_gpu_metrics(call().join(metrics)).await)
            .map(|page| page.items.into_iter().map(|it| it.machine_id).collect()),
    ]
}

#[tokio::test]
async fn a_caller_sees_its_own_projects_only() {
    let site = Site::start().await;
    let vision = lease("m.1", "10:00", "10:10");
    let speech = Node { project_id: "speech".into(), ..lease("m2", "10:00", "10:10") };
    // A pattern for "m.1" would match it.
    let rival = Node { tenant_id: "rival".into(), ..lease("mx1", "10:00", "10:10") };
    let nodes = [&vision, &speech, &rival];
    site.hold(&nodes).await;
    site.write(nodes.map(|node| scrapes(node, "10:00", "10:10").gpus(1, 50.0))).await;
    site.roll_up("11:00").await;

    let viewer = || member(Role::CellViewer, TENANT, "vision");
    for machines in shown(&site, || operator(Tz::UTC), "").await {
        assert_eq!(machines.unwrap(), ["m.1", "m2"]);
    }
    let narrowed = shown(&site, || operator(Tz::UTC), "vision").await;
    for machines in narrowed.into_iter().chain(shown(&site, viewer, "").await) {
        assert_eq!(machines.unwrap(), ["m.1"]);
    }
    let stranger = shown(&site, || member(Role::TenantViewer, "rival", ""), "").await;
    for refused in stranger.into_iter().chain(shown(&site, viewer, "speech").await) {
        assert_eq!(refused.unwrap_err().code, Code::Forbidden);
    }
    let foreign =
        GetGpuMetricsRequest { node_id: rival.node_id, ..metrics_request("10:00", "11:00", "") };
    assert_eq!(site.metrics(foreign).await.unwrap().items, []);
}

#[tokio::test]
async fn pages_neither_skip_nor_repeat_and_a_window_is_whole_hours() {
    let site = Site::start().await;
    let nodes = [("m1", "09:30", "12:00"), ("m2", "10:00", "11:00"), ("m3", "07:00", "13:00")];
    let nodes = nodes.map(|(machine_id, from, until)| lease(machine_id, from, until));
    site.hold(&nodes.each_ref()).await;
    site.roll_up("12:30").await;
    let list = |request| async {
        let page = site.activity.list_measured_use(operator(Tz::UTC).join(request)).await;
        let page = answer(page).unwrap();
        assert_eq!([clock(page.measured_from), clock(page.measured_until)], ["08:00", "12:30"]);
        let item = |it: &MeasuredUse| format!("{} {}", it.machine_id, clock(it.from));
        (page.items.iter().map(item).collect::<Vec<_>>(), page.next_page_token)
    };

    let all = "m1 09:30,m1 10:00,m1 11:00,m2 10:00,m3 08:00,m3 09:00,m3 10:00,m3 11:00,m3 12:00";
    for page_size in [1, 2, 3, 9] {
        let (mut items, mut page_token) = (Vec::new(), String::new());
        while items.is_empty() || !page_token.is_empty() {
            let (page, next) =
                list(ListMeasuredUseRequest { page_size, page_token, ..measured_request() }).await;
            assert!((1..=page_size as usize).contains(&page.len()));
            items.extend(page);
            page_token = next;
        }
        assert_eq!(items.join(","), all);
    }
    let (from, to) = (rfc3339("11:20"), rfc3339("11:40"));
    let (items, _) = list(ListMeasuredUseRequest { from, to, ..measured_request() }).await;
    assert_eq!(items, ["m1 11:00", "m3 11:00"]);

    let report = |page_token| async {
        let request = ListDiscrepanciesRequest { page_size: 2, page_token, ..report_request() };
        answer(site.activity.list_discrepancies(operator(Tz::UTC).join(request)).await).unwrap()
    };
    let first = report(String::new()).await;
    let second = report(first.next_page_token).await;
    let held = first.items.iter().chain(&second.items).map(|it| &*it.held_gpu_hours);
    assert_eq!(held.collect::<Vec<_>>(), ["20.000000000", "8.000000000", "36.000000000"]);
    assert_eq!(second.next_page_token, "");
}

#[tokio::test]
async fn many_machines_with_long_names_are_read_in_batches() {
    let site = Site::start().await;
    let node = |index| Node { gpu_count: 1, ..lease(&format!("{index:.<64}"), "10:00", "10:01") };
    let nodes: Vec<_> = (0..60).map(node).collect();
    site.hold(&nodes.iter().collect::<Vec<_>>()).await;
    site.write(nodes.iter().map(|node| scrapes(node, "10:00", "10:01").gpus(1, 50.0))).await;
    site.roll_up("10:02").await;

    let measured =
        site.activity.list_measured_use(operator(Tz::UTC).join(measured_request())).await;
    assert_eq!((answer(measured).unwrap().items.len(), site.discrepancies().await.len()), (60, 0));
    let metrics = site.metrics(metrics_request("10:00", "10:01", "1m")).await.unwrap();
    assert_eq!(metrics.items.len(), 60);
}

#[tokio::test]
async fn bad_input_is_refused_with_its_field() {
    let site = Site::start().await;
    let stepping = |step| metrics_request("00:00", "12:00", step);
    let steps = ["15s", "14", "2d", "-60", "60.5s", "soon", "1m]) or up", "18446744073709551615"];
    let others = [
        ("to", metrics_request("12:00", "10:00", "")),
        ("from", GetGpuMetricsRequest { from: "yesterday".into(), ..stepping("") }),
        ("node_id", GetGpuMetricsRequest { node_id: r#"a"} or up{a="b"#.into(), ..stepping("") }),
        ("page_size", GetGpuMetricsRequest { page_size: 1001, ..stepping("") }),
    ];
    for (field, request) in steps.map(|step| ("step", stepping(step))).into_iter().chain(others) {
        let error = site.metrics(request).await.unwrap_err();
        assert!(error.code == Code::InvalidArgument && error.detail.starts_with(field), "{error}");
    }
    let request = ListMeasuredUseRequest { page_token: "bm90LW91cnM".into(), ..measured_request() };
    let error = answer(site.activity.list_measured_use(operator(Tz::UTC).join(request)).await);
    assert!(error.unwrap_err().detail.starts_with("page_token"));

    let bare = GetGpuMetricsRequest { tenant_id: TENANT.into(), ..Default::default() };
    let bare = site.metrics(bare).await.unwrap();
    assert_eq!(
        (bare.to.unwrap().seconds - bare.from.unwrap().seconds, bare.step_seconds),
        (3600, 15)
    );
}
