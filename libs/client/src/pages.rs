//! Lists, read to their end.

use prost::Name;

use crate::{Client, Result};

const LARGEST_PAGE: u32 = 1000;

/// A request that is answered a page at a time.
pub trait Paged: Name + Sync + Sized {
    type Reply: Name + Default;
    type Item;

    /// Asks for the largest page that begins at `token`.
    fn turn_to(&mut self, token: String);

    /// A page's items, and the next one's token.
    fn split(reply: Self::Reply) -> (Vec<Self::Item>, String);
}

impl Client {
    /// Every item of a list.
    pub async fn all<P: Paged>(&self, mut request: P) -> Result<Vec<P::Item>> {
        let (mut all, mut token) = (Vec::new(), String::new());
        loop {
            request.turn_to(token);
            let (items, next) = P::split(self.call(&request).await?);
            all.extend(items);
            if next.is_empty() {
                return Ok(all);
            }
            token = next;
        }
    }
}

macro_rules! paged {
    ($($package:ident::$request:ident => $reply:ident of $home:ident::$item:ident,)*) => {$(
        impl Paged for proto::$package::v1::$request {
            type Reply = proto::$package::v1::$reply;
            type Item = proto::$home::v1::$item;

            fn turn_to(&mut self, token: String) {
                (self.page_size, self.page_token) = (LARGEST_PAGE, token);
            }

            fn split(reply: Self::Reply) -> (Vec<Self::Item>, String) {
                (reply.items, reply.next_page_token)
            }
        }
    )*};
}

paged! {
    apps::ListArtifactsRequest => ListArtifactsResponse of apps::Artifact,
    apps::ListAppsRequest => ListAppsResponse of apps::App,
    apps::ListAppVersionsRequest => ListAppVersionsResponse of apps::AppVersion,
    apps::ListInstancesRequest => ListInstancesResponse of apps::Instance,
    apps::ListOperationsRequest => ListOperationsResponse of apps::MemberOperation,
    apps::ListSecretsRequest => ListSecretsResponse of apps::AppSecret,
    auth::ListAuditRecordsRequest => ListAuditRecordsResponse of auth::AuditRecord,
    auth::ListOrganizationsRequest => ListOrganizationsResponse of auth::Organization,
    auth::ListProjectsRequest => ListProjectsResponse of auth::Project,
    auth::ListMembershipsRequest => ListMembershipsResponse of auth::Membership,
    auth::ListPrincipalsRequest => ListPrincipalsResponse of auth::Principal,
    auth::ListServiceAccountsRequest => ListServiceAccountsResponse of auth::ServiceAccount,
    auth::ListKeysRequest => ListKeysResponse of auth::Key,
    auth::ListTenantsRequest => ListTenantsResponse of auth::Tenant,
    baremetal::ListFlavorsRequest => ListFlavorsResponse of baremetal::Flavor,
    baremetal::ListDiscoveredRequest => ListDiscoveredResponse of baremetal::DiscoveredMachine,
    baremetal::ListImagesRequest => ListImagesResponse of baremetal::Image,
    baremetal::ListReservationsRequest => ListReservationsResponse of baremetal::Reservation,
    baremetal::ListMachinesRequest => ListMachinesResponse of baremetal::Machine,
    baremetal::ListMachineHistoryRequest => ListMachineHistoryResponse of baremetal::HistoryEntry,
    baremetal::ListNodesRequest => ListNodesResponse of baremetal::Node,
    baremetal::ListRolloutsRequest => ListRolloutsResponse of baremetal::Rollout,
    baremetal::ListRolloutNodesRequest => ListRolloutNodesResponse of baremetal::RolloutNode,
    metering::ListMeasuredUseRequest => ListMeasuredUseResponse of metering::MeasuredUse,
    metering::ListDiscrepanciesRequest => ListDiscrepanciesResponse of metering::Discrepancy,
    metering::GetGpuMetricsRequest => GpuMetrics of metering::GpuSeries,
    metering::ListBudgetsRequest => ListBudgetsResponse of metering::Budget,
    metering::ListEntriesRequest => ListEntriesResponse of metering::Entry,
    metering::ListChargesRequest => ListChargesResponse of metering::Charge,
    metering::ListOutagesRequest => ListOutagesResponse of metering::Outage,
    metering::ListRateCardsRequest => ListRateCardsResponse of metering::RateCard,
    metering::ListStatementsRequest => ListStatementsResponse of metering::Statement,
    metering::ListUnattributedRequest => ListUnattributedResponse of metering::UnattributedUsage,
    network::ListNetworksRequest => ListNetworksResponse of network::Network,
    orchestrator::ListClustersRequest => ListClustersResponse of orchestrator::Cluster,
    orchestrator::ListSnapshotsRequest => ListSnapshotsResponse of orchestrator::Snapshot,
    relay::ListAlertsRequest => ListAlertsResponse of events::Alert,
    relay::ListDeadLettersRequest => ListDeadLettersResponse of relay::DeadLetter,
    relay::ListEventsRequest => ListEventsResponse of relay::CloudEvent,
    relay::ListSubscriptionsRequest => ListSubscriptionsResponse of relay::Subscription,
    site::ListCertificatesRequest => ListCertificatesResponse of site::IssuedCertificate,
    site::ListSitesRequest => ListSitesResponse of site::Site,
    storage::ListTiersRequest => ListTiersResponse of storage::Tier,
    storage::ListVolumesRequest => ListVolumesResponse of storage::Volume,
    storage::ListGrantsRequest => ListGrantsResponse of storage::Grant,
}
