// SPDX-License-Identifier: MIT
// The ways in which real tokens and contract wallets move money.
pragma solidity ^0.8.20;

contract Plain {
    event Transfer(address indexed from, address indexed to, uint256 value);
    mapping(address => uint256) internal held;

    function balanceOf(address who) public view virtual returns (uint256) {
        return held[who];
    }

    function mint(address to, uint256 value) public virtual {
        held[to] += value;
        emit Transfer(address(0), to, value);
    }

    function transfer(address to, uint256 value) public virtual {
        held[msg.sender] -= value;
        held[to] += value;
        emit Transfer(msg.sender, to, value);
    }
}

// Logs the amount before its fee.
contract Taxed is Plain {
    function transfer(address to, uint256 value) public override {
        super.transfer(to, value);
        held[to] -= value / 50;
    }
}

contract Rebasing is Plain {
    uint256 private index = 1000;

    function balanceOf(address who) public view override returns (uint256) {
        return held[who] * index / 1000;
    }

    function rebase(uint256 to) public {
        index = to;
    }

    function transfer(address to, uint256 value) public override {
        uint256 shares = value * 1000 / index;
        held[msg.sender] -= shares;
        held[to] += shares;
        emit Transfer(msg.sender, to, value);
    }
}

contract Wrapped is Plain {
    event Deposit(address indexed to, uint256 value);
    event Withdrawal(address indexed from, uint256 value);

    function deposit() public payable {
        held[msg.sender] += msg.value;
        emit Deposit(msg.sender, msg.value);
    }

    function withdraw(uint256 value) public {
        held[msg.sender] -= value;
        payable(msg.sender).transfer(value);
        emit Withdrawal(msg.sender, value);
    }
}

// Logs whatever it is told to, and moves nothing.
contract Spam is Plain {
    function spoof(address from, address to, uint256 value) public {
        emit Transfer(from, to, value);
    }
}

contract Mute is Spam {
    function balanceOf(address) public pure override returns (uint256) {
        revert("no");
    }
}

contract Greedy is Spam {
    function balanceOf(address) public pure override returns (uint256 turns) {
        while (true) turns++;
    }
}

contract Safe {
    function pay(address payable to) public payable {
        to.transfer(msg.value);
    }

    function refuse() public payable {
        revert("no");
    }
}
