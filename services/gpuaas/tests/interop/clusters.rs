//! Clusters on the real kubeadm, API server, scheduler, controller manager, etcd and Slurm.

mod etcd;
mod kubernetes;
mod slurm;
