//! Sums a profile's stacks into its functions, each with the kinds of its time.

use std::collections::BTreeMap;

use super::stacks::Profile;
use super::state;
use super::symbols::{Function, KERNEL};
use crate::record::{Hotspot, Hotspots, Kind, Kinds};

#[derive(Default)]
struct Sum<'a> {
    file: &'a str,
    kinds: Kinds,
    callers: BTreeMap<&'a str, u64>,
}

/// The times are in the unit of the chosen event.
pub fn of(profile: &Profile) -> Hotspots {
    let frames = Kind::USER.map(|kind| (kind.frame(), kind));
    let mut hotspots = Hotspots {
        samples: profile.whole().samples,
        ..Hotspots::default()
    };
    let mut sums = BTreeMap::<String, Sum<'_>>::new();
    for (stack, weights) in &profile.stacks {
        let events = weights.of(profile.chosen).events;
        let mut stack = Vec::from_iter(stack[1..].iter().map(|&index| &profile.functions[index]));
        let of_code = frames
            .iter()
            .find(|(frame, _)| stack.last().is_some_and(|last| last.name == *frame));
        if of_code.is_some() {
            stack.pop();
        }
        let in_kernel = stack.iter().position(|function| function.file == KERNEL);
        let (name, file) = match (in_kernel, stack.last()) {
            (Some(first), _) => (
                state::of_kernel_functions(stack.drain(first..).map(|function| &*function.name)),
                "",
            ),
            (None, Some(&innermost)) => (innermost.name.clone(), &*innermost.file),
            (None, None) => continue,
        };
        let kind = of_code.map(|(_, kind)| *kind).or(state::kind_of(&name));
        let kind = kind.unwrap_or(Kind::UnreadCode);
        hotspots.kinds.add(kind, events);
        let caller = caller(&name, file, &stack);
        let sum = sums.entry(name).or_default();
        sum.file = file;
        sum.kinds.add(kind, events);
        if let Some(caller) = caller {
            *sum.callers.entry(caller).or_default() += events;
        }
    }
    for (name, sum) in sums {
        let caller = sum.callers.iter().max_by_key(|(_, events)| **events);
        hotspots.functions.push(Hotspot {
            name,
            file: sum.file.into(),
            caller: caller.map(|(&name, _)| name.into()),
            kinds: sum.kinds,
        });
    }
    hotspots.keep_longest();
    hotspots
}

/// For a system call or code without a name, the nearest named function of another file. The C
/// library only passes calls on.
fn caller<'a>(name: &str, file: &str, stack: &[&'a Function]) -> Option<&'a str> {
    if !name.starts_with('[') {
        return None;
    }
    let is_telling = |function: &&&Function| {
        !function.name.starts_with('[')
            && function.name != "_start"
            && function.file != file
            && !function.file.starts_with("libc.so")
    };
    stack
        .iter()
        .rev()
        .find(is_telling)
        .map(|function| &*function.name)
}
