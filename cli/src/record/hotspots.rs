//! The functions that took a run's real time, and the kinds of code in them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a thread was doing at a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    ScalarFloat,
    Float128,
    Float256,
    Float512,
    Memory,
    Branch,
    Spinning,
    Unoptimised,
    OtherCode,
    /// User mode, in code that is in no file, or whose file is gone.
    UnreadCode,
    Kernel,
    Blocked,
    WaitingForCpu,
    #[serde(other)]
    NotSeen,
}

impl Kind {
    pub const FLOAT: [Self; 4] = [
        Self::ScalarFloat,
        Self::Float128,
        Self::Float256,
        Self::Float512,
    ];
    pub const USER: [Self; 10] = [
        Self::ScalarFloat,
        Self::Float128,
        Self::Float256,
        Self::Float512,
        Self::Memory,
        Self::Branch,
        Self::Spinning,
        Self::Unoptimised,
        Self::OtherCode,
        Self::UnreadCode,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::ScalarFloat => "scalar floating point",
            Self::Float128 => "128-bit floating point",
            Self::Float256 => "256-bit floating point",
            Self::Float512 => "512-bit floating point",
            Self::Memory => "memory accesses",
            Self::Branch => "branches",
            Self::Spinning => "spinning",
            Self::Unoptimised => "unoptimised code",
            Self::OtherCode => "other instructions",
            Self::UnreadCode => "code that could not be read",
            Self::Kernel => "in the kernel",
            Self::Blocked => "blocked",
            Self::WaitingForCpu => "waiting for a CPU",
            Self::NotSeen => "not seen",
        }
    }

    /// Its name as the innermost frame of a stack.
    pub fn frame(self) -> String {
        format!("[{}]", self.label())
    }

    /// The width of its floating-point operands.
    pub fn bits(self) -> Option<u32> {
        let index = Self::FLOAT.iter().position(|&kind| kind == self)?;
        Some(64 << index)
    }
}

/// Nanoseconds by kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kinds(pub BTreeMap<Kind, u64>);

impl Kinds {
    pub fn add(&mut self, kind: Kind, ns: u64) {
        let sum = self.0.entry(kind).or_default();
        *sum = sum.saturating_add(ns);
    }

    pub fn of(&self, kinds: &[Kind]) -> f64 {
        let times = kinds.iter().filter_map(|kind| self.0.get(kind));
        times.map(|&ns| ns as f64).sum()
    }

    pub fn total(&self) -> f64 {
        self.0.values().map(|&ns| ns as f64).sum()
    }

    /// Each kind with its share, the largest first.
    pub fn shares(&self) -> Vec<(Kind, f64)> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_by_key(|&(_, ns)| Reverse(ns));
        let share = |(&kind, &ns): (&Kind, &u64)| (kind, ns as f64 / self.total().max(1.0));
        all.into_iter().map(share).collect()
    }

    fn add_part(&mut self, other: &Self, parts: u64) {
        for (&kind, ns) in &other.0 {
            self.add(kind, ns / parts);
        }
    }
}

/// A function, or a system call such as `[blocked: fsync]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hotspot {
    pub name: String,
    pub file: String,
    /// For a system call or code without a name: the function that most of its time came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    pub kinds: Kinds,
}

impl Hotspot {
    /// For a sentence.
    pub fn told(&self) -> String {
        match &self.caller {
            Some(caller) => format!("{} under {caller}", self.name),
            None => self.name.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hotspots {
    pub samples: u64,
    /// They add up to the real time.
    pub kinds: Kinds,
    /// The longest first.
    pub functions: Vec<Hotspot>,
}

impl Hotspots {
    /// So many functions are kept.
    const MOST: usize = 50;

    pub fn keep_longest(&mut self) {
        (self.functions).sort_by(|a, b| b.kinds.total().total_cmp(&a.kinds.total()));
        self.functions.truncate(Self::MOST);
    }

    /// The mean of some runs or ranks, if each has a profile.
    pub fn mean<'a>(all: impl Iterator<Item = Option<&'a Self>>) -> Option<Self> {
        let all: Vec<_> = all.collect::<Option<_>>()?;
        all.first()?;
        let parts = all.len() as u64;
        let mut mean = Self::default();
        let mut functions = BTreeMap::<&str, Hotspot>::new();
        for one in all {
            mean.samples = mean.samples.saturating_add(one.samples);
            mean.kinds.add_part(&one.kinds, parts);
            for function in &one.functions {
                let sum = functions.entry(&function.name).or_insert_with(|| Hotspot {
                    kinds: Kinds::default(),
                    ..function.clone()
                });
                sum.kinds.add_part(&function.kinds, parts);
            }
        }
        mean.functions = functions.into_values().collect();
        mean.keep_longest();
        Some(mean)
    }

    /// Functions are matched by name, since files get renamed.
    pub fn find(&self, name: &str) -> Option<&Hotspot> {
        self.functions.iter().find(|function| function.name == name)
    }
}
