//! What holds for any history. Each case prints its seed when it fails.

use chrono::{SecondsFormat, TimeDelta};
use domain::{
    money::Decimal,
    time::{self, Time, Tz},
};
use fastrand::Rng;
use prost_types::Any;
use proto::{
    baremetal::v1::Node,
    events::v1::{Event, Measurement, SlurmJob, measurement::Amount},
    metering::v1::*,
    time::encode,
};

use crate::{books::*, clusters, support::*};

/// Each with a day on which its clocks change, but for the last, which has a quarter-hour offset.
const ZONES: [(Tz, &str); 6] = [
    (Tz::Europe__Berlin, "2025-03-30"),
    (Tz::America__New_York, "2025-11-02"),
    (Tz::Australia__Lord_Howe, "2025-04-06"),
    (Tz::America__Santiago, "2025-09-07"),
    (Tz::America__Havana, "2025-11-02"),
    (Tz::Asia__Kathmandu, "2025-02-01"),
];

/// Random moments within a span.
struct Dice {
    rng: Rng,
    from: Time,
    length: TimeDelta,
    /// Every moment is a multiple of this many milliseconds.
    grain: i64,
}

impl Dice {
    fn time(&mut self) -> Time {
        let grains = self.rng.i64(0..self.length.num_milliseconds() / self.grain);
        self.from + TimeDelta::milliseconds(grains * self.grain)
    }

    fn times(&mut self, count: usize) -> Vec<Time> {
        let mut times: Vec<_> = (0..count).map(|_| self.time()).collect();
        times.sort();
        times
    }

    fn node(&mut self) -> Node {
        let span = self.times(2);
        let project_id = self.rng.choice(["vision", "speech"]).unwrap().into();
        Node { project_id, gpu_count: self.rng.u32(1..=8), ..held(&text(span[0]), &text(span[1])) }
    }

    /// Storage and traffic, at so much in each millisecond.
    fn measurements(&mut self) -> [Event; 2] {
        let span = self.times(2);
        let millis = (span[1] - span[0]).num_milliseconds().cast_unsigned();
        let amounts = [
            Amount::StoredBytes(self.rng.u64(1..999) << 30),
            Amount::InfinibandBytes(self.rng.u64(1..999) * 1000 * millis),
        ];
        amounts.map(|amount| {
            let data = Measurement {
                from: Some(encode(span[0])),
                to: Some(encode(span[1])),
                amount: Some(amount),
            };
            Event { data: Any::from_msg(&data).ok(), ..measured("vision", "00", "00", amount) }
        })
    }

    fn job(&mut self) -> Event {
        let (span, id) = (self.times(2), self.rng.u32(..).to_string());
        let (started_at, ended_at) = (Some(encode(span[0])), Some(encode(span[1])));
        let job = clusters::job(&id, "gres/gpu=3");
        clusters::reported(&SlurmJob { started_at, ended_at, elapsed_seconds: u64::MAX, ..job })
    }

    fn price(&mut self) -> String {
        Decimal::new(self.rng.i64(1..10_000_000), 6).to_string()
    }
}

fn text(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

fn meters(totals: Option<&UsageTotals>) -> [Decimal; 7] {
    let UsageTotals {
        node_hours,
        gpu_hours,
        cpu_hours,
        cluster_hours,
        slurm_gpu_hours,
        storage_gb_hours,
        ib_tb,
    } = totals.unwrap();
    [node_hours, gpu_hours, cpu_hours, cluster_hours, slurm_gpu_hours, storage_gb_hours, ib_tb]
        .map(|it| decimal(it))
}

fn total(parts: impl IntoIterator<Item = [Decimal; 7]>) -> [Decimal; 7] {
    let add = |sum: [Decimal; 7], part: [Decimal; 7]| std::array::from_fn(|at| sum[at] + part[at]);
    parts.into_iter().fold(Default::default(), add)
}

#[tokio::test]
async fn any_split_of_a_window_sums_to_the_whole() {
    for (seed, (zone, day)) in (0..).zip(ZONES) {
        println!("seed {seed}, {zone}");
        let books = Books::open(zone, "USD").await;
        let from = time::parse("day", day, zone).unwrap() - TimeDelta::days(3);
        // Nine milliseconds are a whole number of billionths of an hour, so nothing shown is rounded.
        let mut dice =
            Dice { rng: Rng::with_seed(seed), from, length: TimeDelta::days(7), grain: 9 };
        let nodes: Vec<_> = (0..30).map(|_| dice.node()).collect();
        let mut events: Vec<_> = nodes.iter().map(event).collect();
        events.push(clusters::cluster(&text(from), None));
        for _ in 0..10 {
            events.extend(dice.measurements().into_iter().chain([dice.job()]));
        }
        deliver(&books, events).await;

        let usage = async |from, to, granularity: Granularity| {
            let (from, to, granularity) = (text(from), text(to), granularity.into());
            let group_by = GroupBy::Resource.into();
            books
                .usage(GetUsageRequest { from, to, granularity, group_by, ..Default::default() })
                .await
                .unwrap()
        };
        let mut moved = [Decimal::ZERO; 7];
        for granularity in [Granularity::Hour, Granularity::Day, Granularity::Month].repeat(2) {
            let count = dice.rng.usize(3..8);
            let cuts = dice.times(count);
            let (from, to) = (cuts[0], cuts[count - 1]);
            let whole = meters(usage(from, to, Granularity::Unspecified).await.totals.as_ref());
            moved = total([moved, whole]);

            let held = nodes.iter().map(|node| {
                let [start, end] = [node.active_at, node.billed_until]
                    .map(|it| proto::time::decode(it.unwrap()).unwrap());
                (end.min(to) - start.max(from)).num_milliseconds().max(0)
            });
            assert_eq!(whole[0] * Decimal::from(3_600_000), held.sum::<i64>().into());

            // Without groups the database adds leases up before they are cut.
            let together = GetUsageRequest {
                from: text(from),
                to: text(to),
                granularity: granularity.into(),
                ..Default::default()
            };
            let together = books.usage(together).await.unwrap();
            let apart = usage(from, to, granularity).await;
            assert_eq!((together.buckets, together.projects), (apart.buckets, apart.projects));

            let mut parts = Vec::new();
            for &[from, to] in cuts.array_windows() {
                parts.push(meters(usage(from, to, Granularity::Unspecified).await.totals.as_ref()));
            }
            assert_eq!(total(parts), whole, "cut at {cuts:?}");

            let Usage { buckets, groups, .. } = usage(from, to, granularity).await;
            assert!(buckets.array_windows().all(|[one, next]| one.to == next.from));
            assert_eq!(total(buckets.iter().map(|it| meters(it.totals.as_ref()))), whole);
            let cells = groups.iter().flat_map(|group| &group.buckets);
            assert_eq!(total(cells.map(|it| meters(it.totals.as_ref()))), whole);
        }
        assert!(moved.iter().all(|meter| !meter.is_zero()), "{moved:?}");
    }
}

const MONTHS: [&str; 4] = ["2025-02", "2025-03", "2025-04", "2025-05"];

/// All that happens to a tenant in the first three of the [`MONTHS`].
struct History {
    cards: Vec<PutRateCardRequest>,
    events: Vec<Event>,
    outages: Vec<(Node, String)>,
}

impl History {
    fn new(dice: &mut Dice) -> Self {
        let times = dice.times(4).into_iter().map(text).collect::<Vec<_>>();
        let mut list = card("list", "2020-01-01", Meter::GpuHours, &dice.price());
        for meter in [Meter::StorageGbHours, Meter::IbTb] {
            list.rates.push(Rate { meter: meter.into(), price: dice.price(), ..Rate::default() });
        }
        let contract = PutRateCardRequest {
            tenant_id: TENANT.into(),
            effective_to: times[3].clone(),
            commitments: vec![Commitment {
                flavor: "h100-8".into(),
                nodes: 3,
                price: dice.price(),
            }],
            ..card("contract", &times[1], Meter::CpuHours, &dice.price())
        };
        let cards = vec![list, card("next", &times[0], Meter::NodeHours, &dice.price()), contract];

        let nodes: Vec<_> = (0..12).map(|_| dice.node()).collect();
        let mut events: Vec<_> =
            nodes.iter().flat_map(|it| [event(&while_active(it)), event(it)]).collect();
        events.extend((0..4).flat_map(|_| dice.measurements()));
        let outages = nodes.into_iter().take(3).map(|node| {
            let [from, to] = [node.active_at, node.billed_until]
                .map(|it| proto::time::decode(it.unwrap()).unwrap());
            (node, text(from + (to - from) / 2))
        });
        Self { cards, events, outages: outages.collect() }
    }

    async fn begin(&self, zone: Tz) -> Books {
        let books = Books::open(zone, "USD").await;
        for card in &self.cards {
            put(&books, card.clone()).await.unwrap();
        }
        books
    }

    async fn credit(&self, books: &Books) {
        for (node, until) in &self.outages {
            books.outage(node, "2020-01-01", until).await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_ledger_balances_and_the_debt_is_the_same_whenever_the_events_come() {
    for (seed, (zone, _)) in (0..).zip(ZONES) {
        println!("seed {seed}, {zone}");
        let from = time::parse("from", "2025-02-01", zone).unwrap();
        let mut dice =
            Dice { rng: Rng::with_seed(seed), from, length: TimeDelta::days(88), grain: 1 };
        let history = History::new(&mut dice);

        let punctual = history.begin(zone).await;
        deliver(&punctual, history.events.clone()).await;
        history.credit(&punctual).await;
        for month in MONTHS {
            punctual.close(month).await.unwrap();
        }

        let tardy = history.begin(zone).await;
        let mut events = [history.events.clone(), history.events.clone()].concat();
        dice.rng.shuffle(&mut events);
        for (month, some) in MONTHS.iter().zip(events.chunks(events.len().div_ceil(MONTHS.len()))) {
            deliver(&tardy, some.to_vec()).await;
            if *month == MONTHS[3] {
                history.credit(&tardy).await;
            }
            let statement = tardy.close(month).await.unwrap();
            // Both are made, so that they cancel out.
            if let Some([one, other]) =
                statement.lines.first_chunk().filter(|_| *month != MONTHS[3])
            {
                tardy.amend(one, "1.23", "a slip").await.unwrap();
                tardy.amend(other, "-1.23", "its undoing").await.unwrap();
            }
        }

        assert!(tardy.statement(MONTHS[3]).await.lines.iter().any(|line| line.pricing.is_some()));
        assert_eq!(audit(&tardy).await, audit(&punctual).await);
    }
}

/// Follows every figure back to those beneath it, and returns the balance.
async fn audit(books: &Books) -> Decimal {
    let net = |postings: &[Posting]| postings.iter().map(|it| decimal(&it.amount)).sum::<Decimal>();
    let mut balance = Decimal::ZERO;
    for month in MONTHS {
        let statement = books.statement(month).await;
        assert_eq!(decimal(&statement.opening_balance), balance);
        for line in &statement.lines {
            assert!(line.postings.len() == 2 && net(&line.postings).is_zero(), "{line:?}");
            balance -= decimal(&line.amount);
        }
        assert_eq!(decimal(&statement.closing_balance), balance);
        assert_eq!(sum(&books.csv(month).await, "amount"), decimal(&statement.total));
    }
    let derived = books.balance().await;
    assert_eq!([decimal(&derived.available), net(&derived.accounts)], [balance, Decimal::ZERO]);
    balance
}
