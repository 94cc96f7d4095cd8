"""A momentum strategy with volatility targeting, by somebody used to data frames."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benches.suite.program import Program

TRADING_DAYS = 252


def shift(values, periods=1):
    shifted = np.full_like(values, np.nan)
    shifted[periods:] = values[:-periods]
    return shifted


def rolling_std(values, window):
    result = sliding_window_view(values, window, axis=0).std(axis=-1, ddof=1)
    return np.vstack([np.full((window - 1, values.shape[1]), np.nan), result])


def ewma(values, span):
    alpha = 2 / (span + 1)
    smoothed = np.empty_like(values)
    smoothed[0] = values[0]
    for day in range(1, len(values)):
        smoothed[day] = alpha * values[day] + (1 - alpha) * smoothed[day - 1]
    return smoothed


def backtest(prices, config):
    returns = np.diff(prices, axis=0, prepend=prices[:1]) / shift(prices)
    returns = np.nan_to_num(returns)
    momentum = ewma(prices, config["fast"]) / ewma(prices, config["slow"]) - 1
    zscore = (momentum - momentum.mean(axis=1, keepdims=True)) / (
        momentum.std(axis=1, keepdims=True) + 1e-12
    )
    signal = np.select([zscore > 0.5, zscore < -0.5], [1.0, -1.0], default=0.0)

    volatility = rolling_std(returns, config["window"]) * np.sqrt(TRADING_DAYS)
    weights = signal / volatility
    weights /= np.maximum(np.nansum(np.abs(weights), axis=1, keepdims=True), 1e-12)
    held = shift(weights)
    held[np.isnan(held)] = 0.0

    turnover = np.abs(np.diff(held, axis=0, prepend=0)).sum(axis=1)
    pnl = (held * returns).sum(axis=1) - config["cost"] * turnover
    equity = np.cumprod(1 + pnl)
    drawdown = equity / np.maximum.accumulate(equity) - 1
    var_95 = np.percentile(pnl, 5)
    return {
        "equity": equity,
        "sharpe": np.sqrt(TRADING_DAYS) * pnl.mean() / pnl.std(),
        "max_drawdown": drawdown.min(),
        "expected_shortfall": pnl[pnl <= var_95].mean(),
        "hit_rate": np.count_nonzero(pnl > 0) / np.count_nonzero(pnl),
    }


def arguments(assets):
    steps = np.random.default_rng(0).normal(2e-4, 0.015, (250 + 5 * assets, assets))
    return 100 * np.exp(steps.cumsum(axis=0)), {"fast": 10, "slow": 60, "window": 20, "cost": 5e-4}


PROGRAM = Program(backtest, "other", arguments, small=10, large=400)
