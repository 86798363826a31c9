//! What needs no cluster.

use std::{collections::BTreeSet, fs};

use domain::Service;
use serde_json::{Value, json};

use super::{component, helm, items, of_kind, pods, render};
use crate::{daemon::Scratch, harness::text, tools};

#[tokio::test]
async fn helm_lints_it_with_and_without_the_example() {
    for values in [&[][..], &["--values=values.example.yaml"]] {
        let mut lint = tools::command("helm");
        lint.current_dir(tools::in_repository("helm")).args(["lint", ".", "--strict"]).args(values);
        tools::run(&mut lint).await.succeeded();
    }
    let chart = fs::read_to_string(tools::in_repository("helm/Chart.yaml")).unwrap();
    let chart: Value = serde_saphyr::from_str(&chart).unwrap();
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
async fn mistakes_in_the_values_are_refused_by_name() {
    // One run for all that the schema finds, since it reports them together.
    let mistakes = [
        ("replica=3", "'replica' not allowed"),
        ("services.egde.replicas=3", "'egde' not allowed"),
        ("services.edge.replicas=0", "/services/edge/replicas"),
        ("resources.limits.memory=2GB", "/resources/limits/memory"),
        ("listeners.api.host=https://api.example.com", "/listeners/api/host"),
        ("listeners.apps.host=apps.example.net", "/listeners/apps/host"),
        ("listeners.sites.expose=NodePort", "/listeners/sites/expose"),
        ("listeners.tokens.enabled=false", "/listeners/tokens/enabled"),
        ("services.edge.settings.redis.url=redis://cache.example.com", "/settings/redis/url"),
        ("services.edge.settings.mesh.production=false", "/settings/mesh/production"),
        ("services.site-manager.settings.database.url=postgres://db", "/settings/database/url"),
        ("services.network-manager.settings.ndfc.url=http://ndfc.example.com", "/ndfc/url"),
        ("services.network-manager.settings.ufm.token=hunter2", "/ufm/token"),
        ("services.alert-relay.settings.smtp.security=none", "/smtp/security"),
        ("backup.settings.bucket.url=http://s3.example.com", "/bucket/url"),
        ("backup.settings.keep_months=6", "/keep_months"),
        ("backup.settings.bucket.buckt=backups", "buckt"),
        ("backup.settings.dir=/tmp", "'dir'"),
        ("backup.schedule=every six hours", "/backup/schedule"),
        ("pki.provider=cert-manager", "/pki/issuerRef"),
    ];
    let mut template = helm("template");
    template.args(mistakes.map(|(mistake, _)| format!("--set={mistake}")));
    tools::run(&mut template).await.failed_naming(&mistakes.map(|(_, cause)| cause));

    for (mistake, cause) in [
        ("image.repository=,listeners.agents.host=", "set image.repository, listeners.agents.host"),
        ("services.edge.secret=gpuaas-backup", "backup and edge share the Secret"),
    ] {
        tools::run(helm("template").args(["--set", mistake])).await.failed(cause);
    }
}

#[tokio::test]
async fn a_pod_has_no_privilege_and_only_its_own_secrets() {
    let objects = render(&["--set=sentry.secret=sentry"]).await;
    for pod in pods(&objects) {
        let spec = &pod["spec"];
        for container in items(&spec["initContainers"]).iter().chain(items(&spec["containers"])) {
            assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
            assert!(container["resources"]["limits"]["memory"].is_string());
        }
        let mut mounted = secrets_of(pod);
        assert!(mounted.remove("sentry/dsn"));
        assert_eq!(mounted, secrets_due_to(component(pod)), "{}", component(pod));
    }
    let with_token = of_kind(&objects, "ServiceAccount")
        .filter(|account| account["automountServiceAccountToken"] != false);
    assert_eq!(
        BTreeSet::from_iter(with_token.map(component)),
        ["bootstrap", "certificates"].into()
    );

    let offline = render(&["--set=pki.onlineRoot=false"]).await;
    let holders =
        pods(&offline).filter(|pod| secrets_of(pod).iter().any(|it| it.starts_with("ca/")));
    assert_eq!(Vec::from_iter(holders.map(component)), ["backup"]);
}

/// Each as `NAME/KEY` or `NAME/*`, without the release's name.
fn secrets_of(pod: &Value) -> BTreeSet<String> {
    let volumes = items(&pod["spec"]["volumes"]).iter();
    let sources = volumes.flat_map(|volume| items(&volume["projected"]["sources"]));
    let keys = sources.filter_map(|source| source.get("secret")).flat_map(|secret| {
        let name = text(&secret["name"]).trim_start_matches("gpuaas-");
        let keys = items(&secret["items"]).iter().map(|item| text(&item["key"]));
        keys.chain(secret["items"].is_null().then_some("*")).map(move |key| format!("{name}/{key}"))
    });
    keys.collect()
}

fn secrets_due_to(component: &str) -> BTreeSet<String> {
    let pair = |name: &str| format!("{name}-tls/tls.crt {name}-tls/tls.key");
    let member = format!("{component}/* {} {component}-tls/ca.crt", pair(component));
    let due = match component {
        "edge" => format!("{member} {} {}", pair("api"), pair("apps")),
        "site-manager" => format!("{member} ca/ca.key"),
        "console" => format!("console/* {} edge-tls/ca.crt", pair("console")),
        "bootstrap" | "certificates" => "site-manager/*".to_owned(),
        "backup" => {
            let owners = Service::ALL.iter().filter(|&&service| service != Service::Edge);
            owners.fold("backup/* ca/*".to_owned(), |due, it| format!("{due} {it}/database-url"))
        }
        _ => component.strip_prefix("migrate-").map_or(member, |service| format!("{service}/*")),
    };
    due.split(' ').map(str::to_owned).collect()
}

#[tokio::test]
async fn the_alerts_are_the_shipped_ones_and_one_fires_when_backups_stop() {
    let objects = render(&[]).await;
    let mut groups =
        items(&of_kind(&objects, "PrometheusRule").next().unwrap()["spec"]["groups"]).to_vec();
    let own = groups.pop().unwrap();
    let shipped = fs::read_to_string(tools::in_repository("deploy/prometheus/rules.yml")).unwrap();
    assert_eq!(groups, items(&serde_saphyr::from_str::<Value>(&shipped).unwrap()["groups"]));

    // A series that holds the time of an event, for a day.
    let at_hour = |metric: &str, hour: u32| {
        let series =
            format!(r#"kube_cronjob_{metric}{{namespace="csm", cronjob="gpuaas-backup"}}"#);
        json!({"series": series, "values": format!("{}+0x1440", hour * 3600)})
    };
    let rule = &own["rules"][0];
    let alert = json!({"exp_labels": rule["labels"], "exp_annotations": rule["annotations"]});
    let case = |series: Value, quiet_at: &str, firing_at: &str| {
        json!({"interval": "1m", "input_series": series, "alert_rule_test": [
            {"alertname": "BackupStopped", "eval_time": quiet_at, "exp_alerts": []},
            {"alertname": "BackupStopped", "eval_time": firing_at, "exp_alerts": [alert]},
        ]})
    };
    let tests = json!({"rule_files": ["rules.yml"], "tests": [
        case(json!([at_hour("created", 0), at_hour("status_last_successful_time", 6)]), "13h", "13h30m"),
        case(json!([at_hour("created", 2)]), "9h", "9h30m"),
        case(json!([]), "0m", "7h30m"),
    ]});
    let scratch = Scratch::new();
    scratch.write("rules.yml", &json!({"groups": [own]}).to_string());
    let tests = scratch.write("tests.yml", &tests.to_string());
    tools::run(tools::command("promtool").args(["test", "rules"]).arg(tests)).await.succeeded();
}
