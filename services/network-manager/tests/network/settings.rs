use network_manager::{Config, config::PanosConfig};

use crate::site::{Site, settings};

type Mistake = fn(&mut Config);

async fn assert_refused(mut config: Config, key: &str, mistake: Mistake) {
    mistake(&mut config);
    let error = network_manager::open(&config).await.err().unwrap().to_string();
    assert!(error.starts_with(&format!("bad setting `{key}`")), "{error}");
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let mistakes: [(_, Mistake); 6] = [
        ("pools.pkeys", |it| it.pools.pkeys.last = 0x7fff),
        ("pools.network_vlans", |it| it.pools.network_vlans.first = 2299),
        ("pools.worker_prefix", |it| it.pools.worker_prefix = 22),
        ("pools.subnets", |it| it.pools.subnets = "10.0.0.0/24".parse().unwrap()),
        ("ndfc.fabric", |it| it.ndfc.fabric = "a/b".into()),
        ("ndfc.ca_file", |it| it.ndfc.ca_file = Some("Cargo.toml".into())),
    ];
    for (key, mistake) in mistakes {
        // Each is found before anything is dialled.
        assert_refused(settings("", "http://127.0.0.1", "http://127.0.0.1"), key, mistake).await;
    }
}

#[tokio::test]
async fn the_firewalls_settings_cannot_hold_xpath_or_strand_a_link() {
    fn panos(config: &mut Config) -> &mut PanosConfig {
        config.panos.as_mut().unwrap()
    }

    let site = Site::start().await;
    let network = site.linked("acme", "10.20.0.0/16").await;
    site.admin("acme").apply(&network, &[], Some(true)).await;
    let mistakes: [(_, Mistake); 6] = [
        ("panos.vsys", |it| panos(it).vsys = "vsys1']/../entry[@name='x".into()),
        ("panos.username", |it| panos(it).username = "a</member>".into()),
        ("panos.switch_ports", |it| panos(it).switch_ports.clear()),
        ("panos.standby_urls", |it| panos(it).standby_urls = vec![panos(it).url.clone()]),
        ("panos.egress", |it| panos(it).egress = None),
        ("panos", |it| it.panos = None),
    ];
    for (key, mistake) in mistakes {
        assert_refused(site.config.clone(), key, mistake).await;
    }
}

#[tokio::test]
async fn settings_that_would_strand_a_network_are_refused() {
    let site = Site::start().await;
    site.create("acme").await;
    assert_refused(site.config.clone(), "ufm", |it| it.ufm = None).await;
    assert_refused(site.config.clone(), "pools.worker_prefix", |it| it.pools.worker_prefix = 21)
        .await;
}
