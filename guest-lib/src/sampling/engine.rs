//! One sampler's state: it moves records from its source to its output.

use std::path::Path;
use std::time::Duration;

use vpapi_counters::{affinity, catalog, clock};
use vpapi_protocol::StartSampling;

use super::event_spec::{self, EventSpec};
use super::file::Writer;
use super::output::{Callback, Output};
use super::record::Decoder;
use super::remote::Remote;
use super::rings::Rings;
use super::{Flaw, Pace, Precision, Record, Settings, Subject, Summary, precise};
use crate::{Config, Error, ErrorKind, Options, Result, Source, components, local, query};

pub(super) struct Engine {
    pub rings: Rings,
    pub output: Output,
    pub running: bool,
    decoder: Decoder,
    backend: Backend,
    /// The sampled process and its threads, if those are running already.
    threads: Option<(u32, Vec<i32>)>,
    /// The sum of the rings' `PERF_RECORD_LOST`.
    reported: u64,
    /// The lost records that have been counted, by that sum or by the events' own totals.
    lost: u64,
}

/// Who takes the samples.
enum Backend {
    Local(EventSpec),
    Broker(Box<Remote>),
}

fn unsupported<T>(cause: &'static str) -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, cause))
}

/// The source that would count the event samples it too.
fn choose(settings: &Settings) -> Result<(Source, Backend)> {
    let forced = settings.source.or(Config::get()?.source);
    let (None, name) = components::split(&settings.event)? else {
        return unsupported("a component's events cannot be sampled");
    };
    if settings.precision != Precision::Skid {
        if forced.is_some_and(|forced| forced != local::pmu()) {
            return unsupported("only this machine's own PMU takes precise samples");
        }
        let spec = precise::spec(Path::new("/"), settings)?;
        return Ok((local::pmu(), Backend::Local(spec)));
    }
    let options = Options {
        source: forced,
        domain: settings.domain,
        interruptible: true,
        ..Options::default()
    };
    let source = query(name, &options)?.source;
    if source != Source::Broker {
        let (native, domain) = event_spec::single(name, catalog::resolve(name)?, options.domain)?;
        return Ok((source, Backend::Local(EventSpec::plain(&native, domain))));
    }
    if settings.call_chains {
        return unsupported(
            "the broker has no call chains: the host does not read a guest's stack",
        );
    }
    let remote = Remote::new(StartSampling {
        event: name.to_owned(),
        user: settings.domain.user,
        kernel: settings.domain.kernel,
        pace: settings.pace,
    })?;
    Ok((source, Backend::Broker(Box::new(remote))))
}

impl Engine {
    pub fn open(
        settings: &Settings,
        file: Option<&Path>,
        callback: Option<Callback>,
    ) -> Result<Self> {
        settings.check()?;
        let (source, backend) = choose(settings)?;
        let spec = match &backend {
            Backend::Local(spec) => Some(spec),
            Backend::Broker(_) => None,
        };
        if let (Some(_), Pace::Frequency(hertz)) = (spec, settings.pace)
            && let rate = event_spec::kernel_rate()
            && hertz > rate
        {
            let cause = format!("kernel.perf_event_max_sample_rate allows {rate} samples a second");
            return Err(Error::new(ErrorKind::Limit, cause));
        }
        let rings = Rings::open(settings, spec)?;
        let writer = file.map(|path| {
            Writer::create(path, &settings.event, rings.attributes)
                .map_err(|error| Error::system(&format!("write {path:?}"), error))
        });
        let writer = writer.transpose()?;
        let mut output = Output::new(Summary::new(source), writer, callback);
        output.flush(false)?;
        let threads = match settings.subject {
            Subject::Command(_) => None,
            Subject::Process(process) => Some((process.cast_unsigned(), rings.threads.clone())),
            _ => Some((
                std::process::id(),
                vec![rustix::thread::gettid().as_raw_pid()],
            )),
        };
        Ok(Self {
            decoder: Decoder::new(rings.attributes, 1),
            rings,
            output,
            running: false,
            backend,
            threads,
            reported: 0,
            lost: 0,
        })
    }

    pub fn start(&mut self) -> Result<()> {
        if let Backend::Broker(remote) = &mut self.backend {
            remote.start()?;
        }
        // A command's events switch themselves on when it begins.
        if let Some((process, threads)) = &self.threads {
            self.output.describe(*process, threads);
            (self.rings.set_enabled(true))
                .map_err(|error| Error::system("start sampling", error))?;
            if matches!(self.backend, Backend::Broker(_)) {
                // Only a switch tells which CPU a thread is on.
                std::thread::sleep(Duration::from_micros(1));
                if *process != std::process::id() {
                    for cpu in affinity::usable().into_iter().flatten() {
                        affinity::visit(cpu, || ());
                    }
                }
            }
        }
        self.running = true;
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.running = false;
        let until = clock::perf();
        let disabled = self.rings.set_enabled(false);
        self.gather(until);
        if let Backend::Broker(remote) = &mut self.backend {
            remote.stop();
        }
        let losses = self.rings.losses();
        self.count_lost(losses.lost);
        (self.output.summary.flaws).extend(losses.displaced.then_some(Flaw::Displaced));
        self.output.flush(true)?;
        disabled.map_err(|error| Error::system("stop sampling", error))
    }

    /// Hands over all that has been sampled so far.
    pub fn collect(&mut self) -> Result<()> {
        if self.running {
            self.gather(clock::perf());
            self.output.flush(false)?;
        }
        Ok(())
    }

    fn gather(&mut self, until: u64) {
        let (output, backend) = (&mut self.output, &mut self.backend);
        let full = self
            .rings
            .drain(|bytes| match (self.decoder.decode(bytes), &mut *backend) {
                (Ok(Record::Sample(sample)), Backend::Local(spec)) => {
                    if spec.keeps(&sample) {
                        output.sample(&sample, bytes);
                    }
                }
                (Ok(Record::Lost(count)), backend) => {
                    self.reported += count;
                    backend.lose_track();
                }
                (Ok(Record::LostSamples(count)), _) => output.lose(count),
                (Ok(Record::Throttled), _) => drop(output.summary.flaws.insert(Flaw::Throttled)),
                (Ok(Record::Entered(origin)), Backend::Broker(remote)) => {
                    remote.switches.note(origin, true);
                }
                (Ok(Record::Left(origin)), Backend::Broker(remote)) => {
                    remote.switches.note(origin, false);
                }
                (
                    Ok(Record::Named {
                        origin, exec: true, ..
                    }),
                    Backend::Broker(remote),
                ) => {
                    remote.switches.note(origin, true);
                    output.record(bytes);
                }
                (Ok(_), _) => output.record(bytes),
                (Err(_), _) => output.lose(1),
            });
        if full {
            self.output.summary.flaws.insert(Flaw::Overrun);
            self.backend.lose_track();
        }
        self.count_lost(self.reported);
        if let Backend::Broker(remote) = &mut self.backend {
            remote.collect(until, &mut self.output);
        }
    }

    /// The kernel reports a loss in a ring only with the next record that fits, so at a stop the
    /// events' own totals can be ahead.
    fn count_lost(&mut self, total: u64) {
        if total > self.lost {
            self.output.summary.flaws.insert(Flaw::Overrun);
            if matches!(self.backend, Backend::Local(_)) {
                self.output.lose(total - self.lost);
            }
            self.lost = total;
        }
    }
}

impl Backend {
    fn lose_track(&mut self) {
        if let Self::Broker(remote) = self {
            remote.switches.lose_track();
        }
    }
}
