//! What an operator gets from the agent: on this machine with stand-in VMs, and in the lab.

mod blame;
mod blind_spots;
mod energy;
mod hostile;
mod isolation;
mod lab;
mod libvirt;
mod local;
mod month;
mod privileges;
mod prometheus;
mod real_hosts;
mod support;
mod usage;
mod why;
