//! Whether a certificate says what was ordered, and no more.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::{Context, ensure};
use domain::time;
use pki::{Leaf, Profile};
use x509_parser::{certificate::X509Certificate, extensions::GeneralName, pem::parse_x509_pem};

/// How far ahead of ours the issuer's clock may be.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

pub(super) fn check(pem: &str, profile: &Profile, lifetime: Duration) -> anyhow::Result<()> {
    let (leaf, (_, block)) = (Leaf::from_pem(pem)?, parse_x509_pem(pem.as_bytes())?);
    let certificate = block.parse_x509()?;
    check_names(&certificate, &leaf, profile)?;
    check_usages(&certificate, profile)?;
    ensure!(leaf.not_after <= time::now() + lifetime + CLOCK_SKEW, "it lasts too long");
    Ok(())
}

fn check_names(
    certificate: &X509Certificate<'_>,
    leaf: &Leaf,
    profile: &Profile,
) -> anyhow::Result<()> {
    let subject = certificate.subject();
    let common_names: Vec<_> = subject.iter_common_name().map(|it| it.as_str().ok()).collect();
    ensure!(common_names == [Some(&*profile.common_name())], "it has another common name");
    // The one other part of a subject that Vault takes from a request.
    let serial = x509_parser::oid_registry::OID_X509_SERIALNUMBER;
    ensure!(subject.iter_by_oid(&serial).next().is_none(), "its subject has a serial number");

    ensure!(canonical(&leaf.hosts) == canonical(&profile.hosts()), "it names other hosts");
    let names = certificate.subject_alternative_name()?;
    let names = names.iter().flat_map(|names| &names.value.general_names);
    let is_host = |name: &GeneralName<'_>| {
        matches!(name, GeneralName::DNSName(_) | GeneralName::IPAddress(_))
    };
    let identity = profile.identity().map(ToString::to_string);
    let expected = identity.as_deref().map(GeneralName::URI);
    ensure!(names.filter(|it| !is_host(it)).eq(&expected), "it does not have exactly its identity");
    Ok(())
}

fn check_usages(certificate: &X509Certificate<'_>, profile: &Profile) -> anyhow::Result<()> {
    let signs = certificate.key_usage()?.is_some_and(|it| it.value.key_cert_sign());
    ensure!(!certificate.is_ca() && !signs, "it is an authority's");

    let usages = certificate.extended_key_usage()?.context("it is good for any use")?.value;
    let is_server = matches!(profile, Profile::Server(_));
    let others = [usages.code_signing, usages.email_protection, usages.ocsp_signing, usages.any];
    ensure!(
        (usages.server_auth, usages.client_auth) == (is_server, !is_server)
            && !others.contains(&true),
        "it is not for {} only",
        if is_server { "servers" } else { "clients" }
    );
    Ok(())
}

fn canonical(hosts: &[String]) -> BTreeSet<String> {
    let canonical = |host: &String| match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().to_string(),
        Err(_) => host.to_ascii_lowercase(),
    };
    hosts.iter().map(canonical).collect()
}
