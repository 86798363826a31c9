//! The site API as its callers see it, whichever store keeps the sites.
//!
//! A test binary includes this file as `mod suite`, and calls [`site_suite!`] beside it.

pub mod access;
pub mod audit;
pub mod certificates;
pub mod client;
pub mod deletion;
pub mod input;
pub mod listener;
pub mod lists;
pub mod membership;
pub mod otp;
pub mod races;
pub mod repeats;
pub mod requests;
pub mod states;

use self::client::Listener;
use crate::harness::Site;

/// For a stack of two replicas. It ends inside `[site-manager.sites]`, so that more can follow.
pub const OVERRIDES: &str = r#"
[site-manager-2.sites]
otp_lifetime = "4s"
cors_origins = []

[site-manager.sites]
heartbeat = "1s"
cors_origins = ["https://console.example.com"]
"#;

/// What every case is given.
pub struct Cloud {
    pub stack: Site,
    pub first: Listener,
    /// The OTPs that it makes last only seconds, and it lets no web page call.
    pub second: Listener,
}

impl Cloud {
    pub async fn of(stack: Site) -> Self {
        let first = Listener::of(&stack, "site-manager").await;
        let second = Listener::of(&stack, "site-manager-2").await;
        Self { stack, first, second }
    }
}

/// Declares a test for each case. `$start` is an async function that returns the shared stack.
macro_rules! site_suite {
    ($start:ident) => {
        suite::site_suite! { $start:
            access {
                admin_routes_need_a_token_of_the_platform
                a_provider_admin_sees_only_its_own_sites
                only_the_site_itself_registers_renews_and_beats
                nodes_and_services_are_refused_on_every_route
                the_main_api_serves_the_same_sites
            }
            audit {
                administration_and_its_refusals_are_recorded
                what_a_site_does_and_its_refusals_are_recorded
            }
            deletion {
                deleting_a_site_cuts_it_off_at_every_replica
                a_uuid_can_be_used_again_but_not_by_its_old_holder
                a_revoked_site_comes_back_with_a_roll
            }
            input {
                no_refusal_uses_the_otp_up
                letter_case_and_white_space_are_forgiven
                a_bad_site_is_refused_by_field
                a_bad_path_is_refused_on_every_route
            }
            listener {
                health_version_and_roots_need_no_credentials
                requests_are_counted_by_method_path_and_status
                every_reply_has_the_security_headers
                only_the_configured_origins_may_call
            }
            lists {
                pages_hold_each_site_once_and_no_otp
                filters_narrow_by_provider_and_state
            }
            membership {
                a_site_renews_with_a_new_key_or_one_of_ours
                renewals_are_limited
                heartbeats_set_the_status_and_silence_shows
            }
            otp {
                it_is_twenty_random_characters_for_a_day
                it_works_once_and_is_then_hidden
                an_expired_one_is_hidden_and_refused_until_a_roll
                guessing_locks_out_one_address_from_one_site
                guesses_at_unknown_sites_share_one_count
            }
            races {
                of_fifty_keys_one_wins
                of_fifty_requests_without_a_key_one_wins
                fifty_repeats_of_one_request_get_one_certificate
            }
            repeats {
                a_lost_reply_is_repeated_until_the_site_registers
                a_lost_reply_is_not_repeated_after_the_expiry
                an_idempotency_key_repeats_the_first_answer
            }
            requests {
                without_a_request_the_site_gets_a_key
                every_usual_kind_of_key_is_certified
                a_greedy_request_gets_only_its_key_certified
            }
            states {
                a_site_goes_from_creation_to_registration
                a_roll_starts_over_from_any_state
                a_rolled_site_keeps_its_certificate_until_it_joins_again
            }
        }
    };
    ($start:ident: $($topic:ident { $($case:ident)* })*) => {$(
        mod $topic {$(
            #[tokio::test]
            async fn $case() {
                let cloud = super::suite::Cloud::of(super::$start().await).await;
                super::suite::$topic::$case(cloud).await;
            }
        )*}
    )*};
}

pub(crate) use site_suite;
