name: pretrain
