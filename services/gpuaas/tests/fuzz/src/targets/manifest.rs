//! An app's manifest, which any team may publish.

use compass_orchestrator::parsers::Manifest;
use serde_json::json;

use super::{assert_blames_the_input, is_same, saved_on_windows};

pub fn accepts(input: &[u8]) -> bool {
    let manifest = match Manifest::read(input) {
        Ok(manifest) => manifest,
        Err(error) => {
            assert_blames_the_input(&error);
            return false;
        }
    };
    for other in saved_on_windows(input) {
        assert_eq!(Manifest::read(&other).unwrap(), manifest);
    }
    let stored: Manifest = serde_json::from_str(&json!(manifest).to_string()).unwrap();
    assert!(is_same(&json!(stored), &json!(manifest)));

    // It can be launched.
    manifest.gpu_count(None).unwrap();
    if let Err(error) = manifest.check_parameters(&manifest.with_defaults(&Default::default())) {
        assert_blames_the_input(&error);
    }
    assert!(manifest.artifacts.values().all(|image| !image.starts_with('-')));
    for (_, service) in manifest.services() {
        assert!(manifest.artifacts.contains_key(&service.artifact));
        for (storage, target) in &service.mounts {
            assert!(manifest.storage.contains_key(storage) && !storage.contains('/'));
            assert!(target.starts_with('/') && !target.contains([':', ',']));
            assert!(target.split('/').all(|part| part != ".."));
        }
        let mut texts = service.args.iter().chain(service.env.values()).chain(&service.entrypoint);
        assert!(texts.all(|text| !text.contains('\0')));
        assert!(service.env.keys().all(|name| !name.contains(['=', '\n'])));
    }
    true
}
