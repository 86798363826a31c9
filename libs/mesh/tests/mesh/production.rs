use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use mesh::{
    config::Settings,
    production::{check_key, check_settings},
};

#[test]
fn a_placeholder_is_no_key_but_random_text_is() {
    let check = |bytes: &[u8]| check_key("key", &STANDARD.encode(bytes));
    for placeholder in [
        &[0; 32][..],
        &[0xff; 32],
        &Vec::from_iter(0..32),
        b"0123456789abcdef0123456789abcdef",
        b"changemechangemechangemechangeme",
        b"test                            ",
    ] {
        let error = format!("{:#}", check(placeholder).unwrap_err());
        assert!(error.contains("`key`") && error.contains("placeholder"), "{error}");
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        check(&[(); 32].map(|()| random.u8(..))).unwrap();
        check(&[(); 32].map(|()| random.alphanumeric() as u8)).unwrap();
        check(&[(); 32].map(|()| random.digit(16) as u8)).unwrap();
    }
}

#[test]
fn a_rotation_does_not_turn_the_dev_root_into_a_real_one() {
    let (dev, next) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    pki::init_for_dev(&pki::Lifetimes::default(), dev.path(), &["localhost".into()]).unwrap();
    let successor = pki::Root::load(dev.path()).unwrap().successor(Duration::from_hours(1));
    successor.unwrap().save(next.path()).unwrap();

    let flags = [("mesh.pki_dir", next.path().display().to_string())];
    let error = check_settings(&Settings::read(None, &flags).unwrap()).unwrap_err();
    assert!(format!("{error:#}").contains("dev mode's certificate authority"), "{error:#}");
}
