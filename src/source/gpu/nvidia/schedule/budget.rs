//! Chooses each reading's period, so that all of them together fit the time allowed in the driver.

use std::time::Duration;

/// The share of time to plan for. It leaves room under a tenth for the calls that are not planned.
const BUDGET: f64 = 0.085;
/// The part of the budget that may go to keeping essential readings at [`ESSENTIAL_PERIOD`].
const ESSENTIAL_BUDGET: f64 = 0.072;
/// With the delays on the way to a scrape, such a reading is then at most 15 s old.
const ESSENTIAL_PERIOD: Duration = Duration::from_secs(13);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// Memory, utilisation and power.
    Essential,
    /// What says that a GPU is damaged.
    Health,
    High,
    Normal,
    /// What hardly ever changes.
    Low,
}

impl Urgency {
    /// Of two readings whose calls are equally slow, the one with twice the weight comes twice as often.
    fn weight(self) -> f64 {
        match self {
            Self::Essential => 8.0,
            Self::Health => 4.0,
            Self::High => 2.0,
            Self::Normal => 1.0,
            Self::Low => 0.2,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Demand {
    /// The period while the driver is fast, in ticks.
    pub usual_period: u32,
    /// Seconds in the driver for one reading, and the number of calls that they are spent in.
    pub cost: f64,
    pub calls: u32,
    pub urgency: Urgency,
}

/// Each demand's period in ticks.
///
/// A period is stretched in proportion to how slow the reading's calls are, divided by its weight.
/// One factor applies to all, and it is the smallest with which they fit the budget.
pub fn periods(demands: &[Demand], tick: Duration) -> Vec<u32> {
    let load = |demand: &Demand, period: u32| demand.cost / f64::from(period) / tick.as_secs_f64();
    let usual_load: f64 = demands.iter().map(|it| load(it, it.usual_period)).sum();
    if usual_load <= BUDGET {
        return demands.iter().map(|it| it.usual_period).collect();
    }

    let essential_period = ESSENTIAL_PERIOD.div_duration_f64(tick) as u32;
    let mut longest = vec![u32::MAX; demands.len()];
    let mut essential: Vec<_> = demands.iter().zip(&mut longest).collect();
    essential.retain(|(demand, _)| demand.urgency == Urgency::Essential);
    essential.sort_by(|a, b| a.0.cost.total_cmp(&b.0.cost));
    let mut reserved = 0.0;
    for (demand, longest) in essential {
        reserved += load(demand, essential_period.max(demand.usual_period));
        if reserved <= ESSENTIAL_BUDGET {
            *longest = essential_period;
        }
    }

    let stretched = |factor: f64| {
        demands.iter().zip(&longest).map(move |(demand, &longest)| {
            let slowness = demand.cost / f64::from(demand.calls.max(1));
            let period = (factor * slowness / demand.urgency.weight()) as u32;
            period.min(longest).max(demand.usual_period)
        })
    };
    let (mut too_small, mut enough) = (1.0_f64, 1e9);
    while enough > too_small * 1.01 {
        let factor = (too_small * enough).sqrt();
        let loads = (demands.iter().zip(stretched(factor))).map(|(it, period)| load(it, period));
        match loads.sum::<f64>() <= BUDGET {
            true => enough = factor,
            false => too_small = factor,
        }
    }
    stretched(enough).collect()
}
